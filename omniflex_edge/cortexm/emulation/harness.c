/* Firmware that runs one sample. The build defines HEADER, PREDICT and the sizes' names.
 *
 * Unicorn uses only the buffers, and calls PREDICT itself. QEMU starts at `reset`, and is given no
 * semihosting: results leave through the UART, and a reset request ends the run. */

#include HEADER

#define PAINT 0xA5A5A5A5u
#define STACK_WORDS 32768
#define GUARD_WORDS 16

/* The image lies outside every section, so that an emulator can load it there. */
#define IMAGE ((const uint8_t *)0x67000000)

uint32_t workspace[WORKSPACE_BYTES / 4 + GUARD_WORDS] __attribute__((aligned(16)));
uint32_t stack[STACK_WORDS] __attribute__((aligned(8)));
OUTPUT outputs[OUTPUT_COUNT] __attribute__((aligned(4))), one_output;

#if IN_HEADER /* Such a PREDICT has no symbol. It counts as part of the library. */
__attribute__((section(".inlined"))) int call_predict(const uint8_t *image, void *work, OUTPUT *to)
{
    return PREDICT(image, work, to);
}
#endif

#if defined(__ARM_FEATURE_MVE)

#define REGISTER(address) (*(volatile uint32_t *)(address))

static void send(uint32_t word)
{
    for (int shift = 28; shift >= -4; shift -= 4) {
        while (REGISTER(0x49303004) & 1) {}
        REGISTER(0x49303000) = shift < 0 ? '\n' : (uint32_t)"0123456789abcdef"[word >> shift & 15];
    }
}

static void finish(void)
{
    REGISTER(0xE000ED0C) = 0x05FA0004;
    for (;;) {}
}

__attribute__((noinline)) static void run(void)
{
    volatile uint32_t *const painted = stack, *const dirty = workspace;
    uint32_t *top, untouched = 0, guard = 0;
    int answer;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (uint32_t i = 0; stack + i < top; ++i) painted[i] = PAINT;
    for (uint32_t i = 0; i < WORKSPACE_BYTES / 4 + GUARD_WORDS; ++i) dirty[i] = PAINT;
    answer = PREDICT(IMAGE, workspace, outputs);
    while (painted[untouched] == PAINT) ++untouched;
    for (uint32_t i = 0; i < GUARD_WORDS; ++i) guard |= dirty[WORKSPACE_BYTES / 4 + i] ^ PAINT;

    REGISTER(0x49303010) = 16; /* the UART's baud divider, */
    REGISTER(0x49303008) = 1;  /* and its transmitter on */
    send(4 * (uint32_t)(top - stack - untouched));
    send(guard);
    send((uint32_t)answer);
    for (int i = 0; i < OUTPUT_COUNT; ++i) send((uint32_t)outputs[i]);
}

void reset(void)
{
    REGISTER(0xE000ED88) |= 0xFu << 20; /* CPACR: Helium on */
    __asm__ volatile("dsb\n isb" : : : "memory");
    run();
    finish();
}

/* A fault ends the run with no output. */
__attribute__((section(".vectors"))) const struct {
    uint32_t *stack;
    void (*handlers[3])(void);
} vectors = {stack + STACK_WORDS, {reset, finish, finish}};

#else

void reset(void) {}

#endif
