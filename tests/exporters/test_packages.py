import json
import re
import shutil
import subprocess
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest

import omniflex_edge
from omniflex_edge import Bundle, InputError
from omniflex_edge.datasets import frames
from omniflex_edge.firmware.library import Library
from omniflex_edge.jobs import isolation
from omniflex_edge.store.formats import PACKAGES

NAME = "Door__cam_"  # a valid C prefix, but no valid PlatformIO name as it stands


@pytest.fixture(scope="module")
def bundle(digits_run, tmp_path_factory):
    """Two exports of the same weights, the first under another name."""
    common = {"weights": digits_run, "out": tmp_path_factory.mktemp("bundle"), "verify_images": 20}
    with pytest.MonkeyPatch.context() as patch:
        # The C exporter needs no process of its own, and starting one takes most of its time.
        patch.setattr(isolation, "call", lambda _, function, *arguments: function(*arguments))
        omniflex_edge.export(format="c", package="arduino", **common)
        omniflex_edge.export(format="c", package=PACKAGES[1:], name=NAME, **common)
    return Bundle.open(common["out"])


def folder(bundle, package):
    return bundle.path / bundle.manifest.artifacts["c"].packages[package]


def run(*command, cwd=None):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_packages_join_the_bundle_and_none_is_left_stale(bundle):
    assert list(bundle.manifest.artifacts["c"].packages) == sorted(PACKAGES)
    files = {p.relative_to(bundle.path).as_posix() for p in bundle.path.rglob("*") if p.is_file()}
    assert files - {"manifest.json", ".lock"} == bundle.manifest.all_files().keys()
    assert not (bundle.path / "arduino/omniflex_model").exists()
    library = (bundle.path / f"c/{NAME}.c").read_text()
    for package in bundle.manifest.artifacts["c"].packages:
        assert (folder(bundle, package) / f"src/{NAME}.c").read_text().endswith(library)


def test_an_unknown_package_is_refused_before_any_work():
    with pytest.raises(InputError, match="arduino, platformio, zephyr"):
        omniflex_edge.export("hybrid", package="mbed")


def test_the_arduino_library_follows_its_specification(bundle):
    root = folder(bundle, "arduino")
    lines = (root / "library.properties").read_text().splitlines()
    fields = dict(line.split("=", 1) for line in lines)
    assert fields.keys() >= {"version", "author", "maintainer", "sentence", "paragraph", "url"}
    assert re.fullmatch(r"[A-Za-z0-9][\w.-]{0,62}", root.name) and fields["name"] == root.name
    assert (root / "src" / fields["includes"]).is_file()
    sketches = {(path.parent.name, path.stem) for path in root.glob("examples/*/*.ino")}
    assert sketches == {(name, name) for name in ("SelfTest", "Camera", "Runner")}


def test_the_platformio_manifest_follows_its_specification(bundle):
    root = folder(bundle, "platformio")
    fields = json.loads((root / "library.json").read_text())
    assert fields["name"] == "omniflex-door-cam"
    assert re.fullmatch(r"\d+\.\d+\.\d+", fields["version"]) and len(fields["description"]) <= 255
    assert (root / "src" / fields["headers"]).is_file()


def test_the_library_compiles_for_size_on_cortex_m0plus(bundle, tmp_path):
    source = folder(bundle, "arduino") / f"src/{NAME}.c"
    flags = "-mcpu=cortex-m0plus -mthumb -Os -std=gnu11 -Wall -Wextra -Werror -c -o library.o"
    run("arm-none-eabi-gcc", *flags.split(), source, cwd=tmp_path)
    assert f"T {NAME}_predict" in run("arm-none-eabi-nm", tmp_path / "library.o")


def test_the_cmsis_pack_lists_every_source_and_its_archive_holds_them(bundle):
    root = folder(bundle, "cmsis-pack")
    (description,), (archive,) = root.glob("*.pdsc"), root.glob("*.pack")
    pack = ElementTree.parse(description).getroot()
    identity = f"{pack.findtext('vendor')}.{pack.findtext('name')}"
    assert description.stem == identity
    assert archive.stem == f"{identity}.{pack.find('releases/release').get('version')}"
    listed = {file.get("name") for file in pack.iter("file")}
    assert listed == {path.relative_to(root).as_posix() for path in root.glob("src/**/*.[ch]")}
    assert (
        pack.find("conditions/*/require").attrib.items() < pack.find("*/component").attrib.items()
    )
    with zipfile.ZipFile(archive) as zipped:
        held = {name: zipped.read(name) for name in zipped.namelist()}
    names = description.name, *listed, "LICENSE.txt", "NOTICE.txt"
    assert held == {name: (root / name).read_bytes() for name in names}


def test_a_teensy_4_keeps_every_constant_in_flash(bundle, tmp_path):
    root = folder(bundle, "arduino") / "src"
    flags = "-mcpu=cortex-m7 -mthumb -O2 -D__IMXRT1062__ -Wall -Werror -r -nostdlib -o library.o"
    sources = (root / f"{NAME}.c", root / f"selftest/{NAME}_selftest.c")
    run("arm-none-eabi-gcc", *flags.split(), *sources, cwd=tmp_path)
    sizes = re.findall(
        r"^(\.\S+) +(\d+)", run("arm-none-eabi-size", "-A", tmp_path / "library.o"), re.M
    )
    assert sum(int(n) for name, n in sizes if name.startswith(".progmem")) > 4096
    assert sum(int(n) for name, n in sizes if name.startswith((".rodata", ".data"))) < 64


@pytest.mark.parametrize(
    ("flags", "notice"),
    [
        ("-mcpu=cortex-m55 -DCONFIG_ARMV8_1_M_MVEI", "Helium is off"),
        ("-mcpu=cortex-m4 -mbig-endian", "portable kernels"),
        ("-mcpu=cortex-m55 -DCONFIG_ARMV8_1_M_MVEI -mfloat-abi=hard", None),
        (f"-mcpu=cortex-m4 -D{NAME.upper()}_KERNELS=1", None),
        ("-mcpu=cortex-m33", None),
        ("-mcpu=cortex-m0plus", None),
    ],
)
def test_a_build_with_slower_kernels_than_its_core_allows_says_so(bundle, flags, notice):
    command = ["arm-none-eabi-gcc", "-mthumb", "-Werror", "-fsyntax-only", *flags.split()]
    said = run(*command, bundle.path / f"c/{NAME}.h")
    assert notice in said if notice else not said


def test_the_apollo510s_cycle_counter_is_powered_first(bundle, tmp_path):
    (tmp_path / "am_mcu_apollo.h").write_text(
        "enum { AM_HAL_PWRCTRL_PERIPH_DEBUG }; int am_hal_pwrctrl_periph_enable(int);\n"
    )
    flags = "-mcpu=cortex-m55 -mthumb -mfloat-abi=hard -DAM_PART_APOLLO510 -I. -S -o -"
    source = bundle.path / f"c/selftest/{NAME}_selftest.c"
    code = run("arm-none-eabi-gcc", *flags.split(), source, cwd=tmp_path)
    assert "bl\tam_hal_pwrctrl_periph_enable" in code.partition("_dwt_cycles:")[2]


def test_make_works_in_a_folder_with_spaces_or_says_that_it_cannot(bundle, tmp_path):
    project = shutil.copytree(bundle.path / "c", tmp_path / "my project/c").parent
    sources = f"$({NAME.upper()}_SOURCES) $({NAME.upper()}_RUNNER_SOURCES)"
    (project / "Makefile").write_text(f"include $(LIBRARY)/{NAME}.mk\nall: {sources}\n\t@ls $^\n")
    assert len(run("make", "-s", "LIBRARY=c", cwd=project).split()) == 3
    with pytest.raises(AssertionError, match="path with spaces"):
        run("make", "LIBRARY=../my\\ project/c", cwd=project)


@pytest.fixture(scope="module")
def pattern_label(bundle):
    """The class of the frame that the examples make up."""
    frame = np.indices((240, 320)).transpose(1, 2, 0).astype(np.uint8).tobytes()
    image = frames.from_frame(frame, "rgb565-be", 320, 240, None, bundle.manifest.preprocessing)
    logits = Library.load(bundle.path / "c").program.run(image[None])
    return bundle.manifest.class_names[logits.argmax()]


def test_the_sketches_run_against_a_stand_in_for_arduino(bundle, tmp_path, pattern_label):
    root = folder(bundle, "arduino")
    (tmp_path / "main.cc").write_text(
        """
        #include <stdio.h>
        #include <stdlib.h>
        struct {
            void begin(long) {}
            void print(unsigned n) { printf("%u", n); }
            void println(const char *text) { puts(text); }
            void write(unsigned char byte) { printf("%c", byte < 127 ? byte : '?'); }
            int read() { exit(0); }
        } Serial;
        unsigned long micros() { static unsigned long now; return now += 7; }
        void delay(int) {}
        void yield() {}
        #include SKETCH
        int main() { setup(); loop(); }
        """
    )
    run("gcc", "-c", *root.glob("src/**/*.c"), cwd=tmp_path)

    def output(name):
        flags = [
            f'-DSKETCH="{root}/examples/{name}/{name}.ino"',
            f"-I{root}/src",
            "-Wall",
            "-Werror",
        ]
        run("gcc", *flags, "main.cc", *tmp_path.glob("*.o"), cwd=tmp_path)
        return run(tmp_path / "a.out")

    assert output("SelfTest") == "self-test: passed\n7 us per image\n"
    assert output("Camera") == f"{pattern_label}\n"
    assert output("Runner").startswith("~B")


@pytest.mark.parametrize("sample", ["selftest", "camera", "runner"])
def test_the_zephyr_samples_run_against_a_stand_in_for_zephyr(
    bundle, tmp_path, pattern_label, sample
):
    root = folder(bundle, "zephyr")
    module = dict(re.findall(r"(\w+): (\S+)", (root / "zephyr/module.yml").read_text()))
    symbols = re.findall(r"^config (\w+)$", (root / module["kconfig"]).read_text(), re.MULTILINE)
    settings = (root / f"samples/{sample}/prj.conf").read_text()
    enabled = " ".join(f"CONFIG_{symbol}" for symbol in symbols if f"CONFIG_{symbol}=y" in settings)
    (tmp_path / "zephyr/drivers").mkdir(parents=True)
    (tmp_path / "zephyr/kernel.h").write_text(
        """
        #include <stdio.h>
        #define __aligned(n) __attribute__((aligned(n)))
        #define printk printf
        #define IS_ENABLED(option) 0
        #define k_yield()
        #define k_cycle_get_32() 0
        #define k_cyc_to_us_floor32(n) (n)
        #define sys_clock_hw_cycles_per_sec() 1
        """
    )
    (tmp_path / "zephyr/drivers/uart.h").write_text(
        """
        #include <stdlib.h>
        #define DEVICE_DT_GET(node) 0
        #define uart_poll_in(uart, byte) (exit(0), 0)
        #define uart_poll_out(uart, byte) putchar(byte < 127 ? byte : '?')
        """
    )
    (tmp_path / "ZephyrConfig.cmake").write_text(
        f"""
        enable_language(C)
        add_executable(app)
        include_directories("{tmp_path}")
        macro(zephyr_include_directories)
          target_include_directories(app PRIVATE ${{ARGV}})
        endmacro()
        macro(zephyr_library_named name)
          add_library(${{name}} STATIC)
          target_link_libraries(app PRIVATE ${{name}})
        endmacro()
        macro(zephyr_library_sources)
          target_sources({module["name"]} PRIVATE ${{ARGV}})
        endmacro()
        macro(zephyr_library_sources_ifdef option)
          if(${{option}})
            zephyr_library_sources(${{ARGN}})
          endif()
        endmacro()
        macro(zephyr_library_compile_options)
        endmacro()
        foreach(option {enabled})
          set(${{option}} y)
        endforeach()
        add_subdirectory("${{EXTRA_ZEPHYR_MODULES}}/{module["cmake"]}" module)
        """
    )
    build = tmp_path / "build"
    run("cmake", "-S", root / "samples" / sample, "-B", build, f"-DZephyr_DIR={tmp_path}")
    run("cmake", "--build", build)
    start = {"selftest": "self-test: passed\n", "camera": f"{pattern_label}\n", "runner": "~B"}
    assert run(build / "app").startswith(start[sample])
