/* Start-up code for a Cortex-M. Text and the exit status leave through semihosting, so it needs
 * QEMU or a debug probe. */

#include <stdint.h>

#include "board.h"

enum { SYS_WRITE0 = 0x04, SYS_EXIT = 0x18, APPLICATION_EXIT = 0x20026, RUN_TIME_ERROR = 0x20023 };

/* From firmware.ld. */
extern uint32_t data_load[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

int main(void);

static void semihost(uint32_t operation, uintptr_t argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void stop(int status)
{
    for (;;) semihost(SYS_EXIT, status ? RUN_TIME_ERROR : APPLICATION_EXIT);
}

void board_print(const char *text)
{
    semihost(SYS_WRITE0, (uintptr_t)text);
}

void reset(void)
{
    const uint32_t *initial = data_load;
    for (uint32_t *word = data_start; word < data_end; ++word) *word = *initial++;
    for (uint32_t *word = bss_start; word < bss_end; ++word) *word = 0;
    stop(main());
}

static void fault(void)
{
    board_print("fault\n");
    stop(1);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, reset, fault, fault};
