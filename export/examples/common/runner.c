/* Firmware for `omniflex-edge profile --port`, on QEMU's mps2-an386. For a board, replace the three
 * functions and the three numbers. */

#include "runner/model_runner.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_DIVIDER REGISTER(0x40004010)
#define COUNTER REGISTER(0x40028018)

enum { SEND_FULL = 1, RECEIVE_FULL = 2, SEND_AND_RECEIVE = 3 };

static int read_byte(void)
{
    return UART_STATE & RECEIVE_FULL ? (int)UART_DATA : -1;
}

static void write_byte(uint8_t byte)
{
    while (UART_STATE & SEND_FULL) {}
    UART_DATA = byte;
}

static uint32_t now(void)
{
    return COUNTER;
}

static const model_board_t board = {
    .read = read_byte,
    .write = write_byte,
    .timer = now,
    .timer_hz = 25000000,
    .cpu_hz = 62500000, /* with -icount shift=4, QEMU takes 16 ns for every instruction */
    .emulated = 1,
};

static uint8_t image[MODEL_INPUT_BYTES];
static uint8_t workspace[MODEL_WORKSPACE_BYTES] __attribute__((aligned(16)));

int main(void)
{
    UART_DIVIDER = 25000000 / 115200;
    UART_CONTROL = SEND_AND_RECEIVE;
    (void)UART_DATA; /* QEMU holds back bytes that came early until this is read */
    model_runner(&board, image, workspace);
    return 0;
}
