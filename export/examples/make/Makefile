# Export a model, gate it on a budget, and build firmware that classifies a picture.
# `make run` starts it under QEMU, and `make runner` starts firmware for `profile --port`.
# firmware_notes/build-systems.md describes the variables.

WEIGHTS :=
DATASET :=
PICTURE :=
TARGET := nrf52840
MAX_RAM := 128KiB
MAX_FLASH := 256KiB
MAX_LATENCY := 1s
BUILD := build

OMNIFLEX_EDGE := omniflex-edge
PYTHON := python3
CC := arm-none-eabi-gcc
CFLAGS := -mcpu=cortex-m4 -mthumb -std=c99 -O2 -g -ffreestanding -ffunction-sections -Wall -Wextra

COMMON := $(dir $(lastword $(MAKEFILE_LIST)))../common
BUNDLE := $(BUILD)/bundle
LIBRARY := $(BUNDLE)/c/model.c $(BUNDLE)/c/selftest/model_selftest.c
OBJECTS := $(addprefix $(BUILD)/,startup.o main.o model.o model_selftest.o)

quote = '$(subst ','\'',$1)'
option = $(if $2,$1 $(call quote,$2))

# The built-in digits are nobody's private pictures, so the bundle may hold some.
EXPORT := export --format c --out $(BUNDLE) $(call option,--dataset,$(DATASET)) \
    $(or $(call option,--weights,$(WEIGHTS)),--model hybrid --runs-dir $(BUILD)/runs) \
    $(if $(WEIGHTS)$(DATASET),,--sample-pictures)
BUDGET := budget $(BUNDLE) --engine c --cc $(CC) --out $(BUILD)/budget --must-fit \
    $(call option,--target,$(TARGET)) $(call option,--max-ram,$(MAX_RAM)) \
    $(call option,--max-flash,$(MAX_FLASH)) $(call option,--max-latency,$(MAX_LATENCY))

.PHONY: all bundle run runner clean FORCE
.DELETE_ON_ERROR:

all: $(BUILD)/firmware.elf
bundle: $(BUNDLE)/manifest.json

run: $(BUILD)/firmware.elf
	qemu-system-arm -M mps2-an386 -nodefaults -display none -chardev stdio,id=console \
	    -semihosting-config enable=on,chardev=console -kernel $<

runner: $(BUILD)/runner.elf
	qemu-system-arm -M mps2-an386 -nodefaults -display none -icount shift=4 -serial pty -kernel $<

clean:
	rm -rf $(BUNDLE) $(BUILD)/budget $(OBJECTS) \
	    $(addprefix $(BUILD)/,firmware.elf runner.elf picture.inc budget.passed *.inputs)

# Each step depends on a file that holds its arguments ($1) and the checksums of those of its
# inputs that are files ($2). It is replaced only when they differ, so file dates do not matter.
define record
@mkdir -p $(@D)
@{ printf '%s\n' $1; for file in $2; do [ ! -f "$$file" ] || cksum < "$$file"; done; } > $@.new
@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
endef

$(BUILD)/export.inputs: FORCE
	$(call record,$(EXPORT),$(call quote,$(WEIGHTS)) $(call quote,$(WEIGHTS)/weights.npz))

$(BUILD)/budget.inputs: FORCE
	$(call record,$(BUDGET),$(call quote,$(TARGET)))

$(BUILD)/picture.inputs: FORCE
	$(call record,$(call quote,$(PICTURE)),$(call quote,$(PICTURE)))

$(BUNDLE)/manifest.json: $(BUILD)/export.inputs
	$(OMNIFLEX_EDGE) $(EXPORT)

# A budget that is missed still writes its report, so a stamp marks the one that was met.
$(BUILD)/budget.passed: $(BUNDLE)/manifest.json $(BUILD)/budget.inputs
	$(OMNIFLEX_EDGE) $(BUDGET)
	@touch $@

$(BUILD)/picture.inc: $(BUNDLE)/manifest.json $(BUILD)/picture.inputs $(COMMON)/picture.py
	$(PYTHON) $(COMMON)/picture.py $(BUNDLE) $@ $(call quote,$(PICTURE))

$(BUILD)/startup.o: $(COMMON)/startup.c $(COMMON)/board.h
$(BUILD)/main.o: $(COMMON)/main.c $(COMMON)/board.h $(BUILD)/picture.inc
$(BUILD)/model.o: $(BUNDLE)/c/model.c
$(BUILD)/model_selftest.o: $(BUNDLE)/c/selftest/model_selftest.c
$(LIBRARY): $(BUNDLE)/manifest.json ;

$(OBJECTS): | $(BUILD)/budget.passed
	$(CC) $(CFLAGS) -I$(BUNDLE)/c -I$(BUILD) -c $(filter %.c,$^) -o $@

$(BUILD)/firmware.elf: $(OBJECTS) $(COMMON)/firmware.ld
	$(CC) $(CFLAGS) -nostdlib -Wl,--gc-sections -T $(COMMON)/firmware.ld $(OBJECTS) -lgcc -o $@

$(BUILD)/runner.elf: $(COMMON)/runner.c $(BUILD)/startup.o $(BUNDLE)/manifest.json
	$(CC) $(CFLAGS) -I$(BUNDLE)/c -nostdlib -Wl,--gc-sections -T $(COMMON)/firmware.ld \
	    $< $(BUILD)/startup.o $(BUNDLE)/c/runner/*.c -lgcc -o $@
