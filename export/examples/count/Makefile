# Build firmware that counts the objects in an RGB565 frame. `make run` starts it under QEMU.
# BUNDLE is a detector's, and PICTURE stands in for the camera. Without them, it draws parts on a
# belt and trains a small detector on those. docs/detection.md describes the steps.

BUILD := build
BUNDLE := $(BUILD)/bundle
PICTURE := $(BUILD)/belt/test/images/0.png

OMNIFLEX_EDGE := omniflex-edge
PYTHON := python3
CC := arm-none-eabi-gcc
CFLAGS := -mcpu=cortex-m4 -mthumb -std=c99 -O2 -g -ffreestanding -ffunction-sections -Wall -Wextra

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
COMMON := $(HERE)../common
LIBRARY := $(addprefix $(BUNDLE)/c/,model.c camera/model_camera.c selftest/model_selftest.c)

.PHONY: all run FORCE
.DELETE_ON_ERROR:

all: $(BUILD)/count.elf

run: $(BUILD)/count.elf
	qemu-system-arm -M mps2-an386 -nodefaults -display none -chardev stdio,id=console \
	    -semihosting-config enable=on,chardev=console -kernel $<

$(BUILD)/belt/test/images/0.png:
	$(PYTHON) $(HERE)belt.py $(BUILD)/belt

$(BUILD)/bundle/manifest.json: | $(BUILD)/belt/test/images/0.png
	$(OMNIFLEX_EDGE) export --dataset $(BUILD)/belt --size 48x64 --backbone none --epochs 30 \
	    --format c --runs-dir $(BUILD)/runs --out $(BUILD)/bundle

# It is built anew each time, since another BUNDLE or PICTURE may be older than the last build.
$(BUILD)/count.elf: $(BUNDLE)/manifest.json $(PICTURE) FORCE
	@mkdir -p $(BUILD)
	$(PYTHON) $(HERE)frame.py $(PICTURE) $(BUILD)/frame.h
	$(CC) $(CFLAGS) -I$(BUNDLE)/c -I$(BUILD) -I$(COMMON) -nostdlib -Wl,--gc-sections \
	    -T $(COMMON)/firmware.ld $(HERE)main.c $(COMMON)/startup.c $(LIBRARY) -lgcc -o $@
