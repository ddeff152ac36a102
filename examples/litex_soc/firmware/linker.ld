/* The firmware runs from the start of the DRAM, with its stack in the on-chip SRAM.
   The symbols are those that LiteX's start-up code expects. */
INCLUDE generated/regions.ld
ENTRY(_start)

SECTIONS {
    .text : { KEEP(*crt0*(.text)) *(.text .text.*) } > main_ram
    .rodata : ALIGN(4) { *(.rodata .rodata.* .srodata .srodata.*) } > main_ram
    .data : ALIGN(4) { _fdata = .; *(.data .data.* .sdata .sdata.*) . = ALIGN(4); _edata = .; } > main_ram
    .bss : ALIGN(4) { _fbss = .; *(.sbss .sbss.* .bss .bss.*) . = ALIGN(4); _ebss = .; } > main_ram
}

_fdata_rom = _fdata;
_fstack = ORIGIN(sram) + LENGTH(sram);
