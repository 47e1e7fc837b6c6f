"""How to get a GPU or a tool working on this kind of machine, or that there is no way.

Commands use double quotes, which cmd.exe understands too.
"""

import platform
from pathlib import Path
from typing import Literal

Host = Literal["linux-x86_64", "linux-aarch64", "linux-aarch64-old", "jetson", "windows", "other"]

_EXTRA = 'pip install ".[cuda]" in the project\'s folder, on a machine with an NVIDIA driver'
_NO_CUDA = "there is no way, as CUDA does not run on this system"
_CPU_BUILD = "there is no way with pip, whose TensorFlow for aarch64 has no CUDA"

_TENSORFLOW_GPU: dict[Host, str] = {
    "linux-x86_64": _EXTRA,
    "linux-aarch64": _CPU_BUILD,
    "linux-aarch64-old": _CPU_BUILD,
    "jetson": f"{_CPU_BUILD}. Train on another machine, and copy the bundle here",
    "windows": f"TensorFlow has no CUDA on Windows itself. Inside WSL 2, {_EXTRA}",
    "other": _NO_CUDA,
}
_ONNX_GPU: dict[Host, str] = {
    "linux-x86_64": _EXTRA,
    "linux-aarch64": 'pip uninstall -y onnxruntime && pip install "onnxruntime-gpu[cuda,cudnn]", '
    "on a machine with an NVIDIA driver",
    "linux-aarch64-old": "there is no way with pip, whose onnxruntime-gpu needs glibc 2.34 here",
    "jetson": "pip's packages are not built for Jetson. Uninstall onnxruntime, and install an "
    "onnxruntime-gpu built for your JetPack and this Python: onnxruntime.ai/docs/build/eps.html",
    "windows": 'pip install "onnxruntime-gpu[cuda,cudnn]", on a machine with an NVIDIA driver',
    "other": _NO_CUDA,
}


def host() -> Host:
    system, machine = platform.system(), platform.machine()
    if (system, machine) == ("Windows", "AMD64"):
        return "windows"
    if (system, machine) == ("Linux", "x86_64"):
        return "linux-x86_64"
    if (system, machine) != ("Linux", "aarch64"):
        return "other"
    if "tegra" in platform.release() or Path("/etc/nv_tegra_release").exists():
        return "jetson"
    glibc = [int(part) for part in platform.libc_ver()[1].split(".") if part.isdigit()]
    return "linux-aarch64" if glibc >= [2, 34] else "linux-aarch64-old"


def tensorflow_gpu() -> str:
    return _TENSORFLOW_GPU[host()]


def onnx_gpu() -> str:
    return _ONNX_GPU[host()]


def program(name: str, debian_package: str) -> str:
    if platform.system() == "Linux":
        return f"apt-get install {debian_package}"
    return f"install {name}, and put it on the PATH"
