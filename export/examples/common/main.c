/* Checks the library on this processor, then classifies the picture that was built in. */

#include "board.h"
#include "model.h"
#include "selftest/model_selftest.h"

/* Stands in for a camera's frame. picture.py writes the pixels. */
static const uint8_t picture[MODEL_INPUT_BYTES] = {
#include "picture.inc"
};

static const char *const labels[] = MODEL_CLASS_NAMES;
static uint8_t workspace[MODEL_WORKSPACE_BYTES] __attribute__((aligned(16)));

/* The first channel, two characters to a pixel. */
static void print_picture(void)
{
    static const char *const shades[] = {"  ", "..", "++", "##"};
    for (int pixel = 0; pixel < MODEL_INPUT_HEIGHT * MODEL_INPUT_WIDTH; ++pixel) {
        board_print(shades[picture[pixel * MODEL_INPUT_CHANNELS] / 64]);
        if ((pixel + 1) % MODEL_INPUT_WIDTH == 0) board_print("\n");
    }
}

int main(void)
{
    if (model_selftest(workspace, 0, 0) != 0) {
        board_print("self-test: FAILED\n");
        return 1;
    }
    board_print("self-test: passed\n");
    if (MODEL_INPUT_WIDTH <= 40) print_picture();

    int32_t logits[MODEL_CLASSES];
    const int best = model_predict(picture, workspace, logits);

    board_print("class: ");
    board_print_number((unsigned)best);
    board_print("\nlabel: ");
    board_print(labels[best]);
    board_print("\n");
    return 0;
}
