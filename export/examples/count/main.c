/* From a camera's RGB565 frame to boxes in that frame, and a count of each class. */

#include "board.h"
#include "camera/model_camera.h"
#include "model.h"
#include "selftest/model_selftest.h"

/* Stands in for the camera. frame.py writes it. */
#include "frame.h"

enum { ROOM = 64 };

static const char *const labels[] = MODEL_CLASS_NAMES;
static uint8_t workspace[MODEL_WORKSPACE_BYTES] __attribute__((aligned(16)));
static uint8_t image[MODEL_INPUT_BYTES];
static model_camera_t camera;
static model_object found[ROOM];
static unsigned counts[MODEL_CLASSES];

static void print(const char *before, int32_t number)
{
    board_print(before);
    board_print_number((unsigned)number);
}

int main(void)
{
    if (model_selftest(workspace, 0, 0) != 0) {
        board_print("self-test: FAILED\n");
        return 1;
    }
    board_print("self-test: passed\n");

    /* Row by row, as a camera's interrupt would give them, so that no frame buffer is needed. */
    if (model_camera_begin(&camera, MODEL_FRAME_RGB565_LE, FRAME_WIDTH, FRAME_HEIGHT, image)) return 1;
    for (int y = 0; y < FRAME_HEIGHT; ++y) model_camera_row(&camera, frame[y]);

    const int count = model_detect(image, workspace, found, ROOM);

    for (int i = 0; i < count; ++i) {
        const model_box box = model_box_in_frame(&found[i], FRAME_WIDTH, FRAME_HEIGHT);
        ++counts[found[i].label];
        board_print(labels[found[i].label]);
        print(" ", found[i].percent);
        print("% at ", box.left);
        print(",", box.top);
        print(" size ", box.width);
        print("x", box.height);
        board_print("\n");
    }
    for (int label = 0; label < MODEL_CLASSES; ++label) {
        board_print(labels[label]);
        print(": ", (int32_t)counts[label]);
        board_print("\n");
    }
    return 0;
}
