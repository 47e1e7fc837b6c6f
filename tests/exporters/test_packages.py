import json
import re
import shutil
import subprocess

import pytest

import omniflex_edge
from omniflex_edge import Bundle, InputError
from omniflex_edge.jobs import isolation

NAME = "Door__cam_"  # a valid C prefix, but no valid PlatformIO name as it stands


@pytest.fixture(scope="module")
def bundle(digits_run, tmp_path_factory):
    """Two exports of the same weights, the first under another name."""
    common = {"weights": digits_run, "out": tmp_path_factory.mktemp("bundle"), "verify_images": 20}
    with pytest.MonkeyPatch.context() as patch:
        # The C exporter needs no process of its own, and starting one takes most of its time.
        patch.setattr(isolation, "call", lambda _, function, *arguments: function(*arguments))
        omniflex_edge.export(format="c", package="arduino", **common)
        omniflex_edge.export(format="c", package=["platformio", "zephyr"], name=NAME, **common)
    return Bundle.open(common["out"])


def folder(bundle, package):
    return bundle.path / bundle.manifest.artifacts["c"].packages[package]


def run(*command, cwd=None):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_packages_join_the_bundle_and_none_is_left_stale(bundle):
    assert list(bundle.manifest.artifacts["c"].packages) == ["arduino", "platformio", "zephyr"]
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
    (sketch,) = root.glob("examples/*/*.ino")
    assert sketch.stem == sketch.parent.name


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


def test_the_sketch_passes_its_self_test_against_a_stand_in_for_arduino(bundle, tmp_path):
    root = folder(bundle, "arduino")
    (tmp_path / "main.cc").write_text(
        """
        #include <stdio.h>
        struct {
            void begin(long) {}
            void print(unsigned n) { printf("%u", n); }
            void println(const char *text) { puts(text); }
        } Serial;
        unsigned long micros() { static unsigned long now; return now += 7; }
        void delay(int) {}
        #include "examples/SelfTest/SelfTest.ino"
        int main() { setup(); loop(); }
        """
    )
    run("gcc", f"-I{root}", f"-I{root}/src", "main.cc", *root.glob("src/**/*.c"), cwd=tmp_path)
    assert run(tmp_path / "a.out") == "self-test: passed\n7 us per image\n"


def test_the_zephyr_sample_passes_its_self_test_against_a_stand_in_for_zephyr(bundle, tmp_path):
    root = folder(bundle, "zephyr")
    module = dict(re.findall(r"(\w+): (\S+)", (root / "zephyr/module.yml").read_text()))
    (symbol,) = re.findall(r"^config (\w+)$", (root / module["kconfig"]).read_text(), re.MULTILINE)
    assert f"CONFIG_{symbol}=y" in (root / "samples/selftest/prj.conf").read_text()
    (tmp_path / "zephyr").mkdir()
    (tmp_path / "zephyr/kernel.h").write_text(
        """
        #include <stdio.h>
        #define __aligned(n) __attribute__((aligned(n)))
        #define printk printf
        #define k_cycle_get_32() 0
        #define k_cyc_to_us_floor32(n) (n)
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
        macro(zephyr_library_compile_options)
        endmacro()
        set(CONFIG_{symbol} y)
        add_subdirectory("${{EXTRA_ZEPHYR_MODULES}}/{module["cmake"]}" module)
        """
    )
    build = tmp_path / "build"
    run("cmake", "-S", root / "samples/selftest", "-B", build, f"-DZephyr_DIR={tmp_path}")
    run("cmake", "--build", build)
    assert run(build / "app").startswith("self-test: passed\n")
