/* The addresses are those of QEMU's mps3-an547, whose DRAM holds any model. Unicorn follows them. */
ENTRY(reset)
SECTIONS
{
    .vectors 0 : { KEEP(*(.vectors)) }
    .library 0x60000000 : { *library-*.o(.text .text.* .rodata .rodata.*) *(.inlined) }
    .harness : { *(.text .text.* .rodata .rodata.*) }
    .buffers 0x68000000 (NOLOAD) : { *harness.o(.bss .bss.* COMMON) }
    .data : { *(.data .data.*) }
    .bss (NOLOAD) : { *(.bss .bss.* COMMON) }
    /DISCARD/ : { *(.ARM.exidx* .ARM.extab*) }
}
