// Pooling, with a vector for each few channels of a pixel.
#include "kernels/cpu/maximum.h"
#include "kernels/cpu/span.h"

// The part of a window that lies within a picture, and its pixel of y and of the choices.
typedef struct {
    Real *corner, *y, *choices;
    int64_t height, width; // in pixels
    int64_t row, pixel;    // elements from one to the next
} Patch;

// Runs the statements with `at` on the vector from element `i` of each pixel in row `r` of the
// patch.
#define EACH_PIXEL(...)                                                                            \
    for (int64_t column = 0; column < patch.width; column++) {                                     \
        Real *at = patch.corner + r * patch.row + column * patch.pixel + i;                        \
        __VA_ARGS__                                                                                \
    }

FLUID_FORMULA void take_maximum(Patch patch, bool chooses) {
    EACH_VECTOR(patch.pixel, {
        Maximum maximum = no_maximum();
        for (int64_t r = 0; r < patch.height; r++)
            EACH_PIXEL({
                fetch_ahead(at);
                offer(&maximum, load_lanes(at, lanes));
            })
        store_lanes(patch.y + i, value_of(&maximum), lanes);
        if (chooses)
            store_lanes(patch.choices + i, (Vector)maximum.choice, lanes);
    });
}

FLUID_FORMULA void take_average(Patch patch, Real share) {
    EACH_VECTOR(patch.pixel, {
        Vector total = {0};
        for (int64_t r = 0; r < patch.height; r++) {
            Vector sum = {0};
            EACH_PIXEL(sum += load_lanes(at, lanes);)
            total += sum;
        }
        store_lanes(patch.y + i, total * share, lanes);
    });
}

// Gives each pixel its part of the gradient y: all or nothing if it `chooses`, and else `share`.
FLUID_FORMULA void spread(Patch patch, bool chooses, Real share, bool add) {
    EACH_VECTOR(patch.pixel, {
        const Vector gradient = load_lanes(patch.y + i, lanes) * share;
        const Mask choice = chooses ? (Mask)load_lanes(patch.choices + i, lanes) : (Mask){0};
        Mask position = {0};
        for (int64_t r = 0; r < patch.height; r++)
            EACH_PIXEL({
                const Vector value = chooses ? keep(choice == position, gradient) : gradient;
                claim_ahead(at);
                store_lanes(at, add ? value + load_lanes(at, lanes) : value, lanes);
                position += 1;
            })
    });
}

// Whether each input position is in exactly one window.
static bool is_tiled(const FluidPoolAxis *axis) {
    if (axis->size == 0)
        return axis->output > 0 && axis->input % axis->output == 0;
    return axis->size == axis->stride && axis->output * axis->size >= axis->input + axis->padding;
}

// Pools `count` patches of one size, a stride apart, or spreads their gradients.
FLUID_FORMULA void pool_patches(const FluidPool *pool, Patch patch, int64_t count, bool add) {
    const int64_t step = pool->axes[1].stride * patch.pixel;
    const Real share = 1 / (Real)(pool->divisor ? pool->divisor : patch.height * patch.width);
    const bool chooses = pool->choices && !pool->average;
#define EACH_PATCH(chooses, statement)                                                             \
    for (int64_t n = 0; n < count; n++, patch.corner += step, patch.y += patch.pixel,              \
                 patch.choices = (chooses) ? patch.choices + patch.pixel : NULL)                   \
    statement
    if (pool->backward && chooses)
        EACH_PATCH(true, spread(patch, true, 1, add));
    else if (pool->backward)
        EACH_PATCH(false, spread(patch, false, share, add));
    else if (pool->average)
        EACH_PATCH(false, take_average(patch, share));
    else if (chooses)
        EACH_PATCH(true, take_maximum(patch, true));
    else
        EACH_PATCH(false, take_maximum(patch, false));
}

// How many windows from `column`, whose own is `window`, are whole; or else 1.
static int64_t count_alike(const FluidPoolAxis *axis, int64_t column, FluidWindow window) {
    if (axis->size == 0 || window.end - window.first < axis->size)
        return 1;
    return fluid_min(axis->output - column, (axis->input - window.end) / axis->stride + 1);
}

// Takes one row of y, which is counted over the whole batch, or spreads its gradient.
__attribute__((noinline)) static void pool_row(const FluidPool *pool, int64_t row, bool add) {
    const FluidPoolAxis *down = &pool->axes[0], *across = &pool->axes[1];
    const FluidWindow rows = fluid_pool_window(down, row % down->output);
    const int64_t pixel = pool->channels, line = across->input * pixel;
    const int64_t top = (row / down->output * down->input + rows.first) * line;
    for (int64_t column = 0, count; column < across->output; column += count) {
        const FluidWindow columns = fluid_pool_window(across, column);
        const int64_t offset = (row * across->output + column) * pixel;
        const int64_t height = rows.end - rows.first, width = columns.end - columns.first;
        Real *y = (Real *)pool->y + offset;
        count = count_alike(across, column, columns);
        if (height <= 0 || width <= 0) {
            if (!pool->backward)
                memset(y, 0, (size_t)(count * pixel) * sizeof(Real));
            continue;
        }
        Real *corner = (Real *)pool->x + top + columns.first * pixel;
        Real *choices = pool->choices ? (Real *)pool->choices + offset : NULL;
        if (height == 2 && width == 2 && !add) // the usual one, unrolled
            pool_patches(pool, (Patch){corner, y, choices, 2, 2, line, pixel}, count, false);
        else
            pool_patches(pool, (Patch){corner, y, choices, height, width, line, pixel}, count, add);
    }
}

static bool run_forward(const FluidTask *task, const FluidPart *part) {
    const FluidPool *pool = &task->launch.pool;
    const FluidRange rows = fluid_share(pool->batch * pool->axes[0].output, 1, part);
    for (int64_t row = rows.first; row < rows.end; row++)
        pool_row(pool, row, false);
    return true;
}

static void finish_span(const FluidPool *pool, int64_t first, int64_t count) {
    Real *x = pool->x;
    const Real *addend = pool->epilogue.addend;
    if (addend)
        EACH_VECTOR(count, add_lanes(x + first + i, load_lanes(addend + first + i, lanes), lanes););
    VARIANT(finish)(&pool->epilogue, x, first, count);
}

// Rows of x are cleared just before the first window that reaches them, and finished just after
// the last, so each is written to memory once.
static void spread_picture(const FluidPool *pool, int64_t picture) {
    const FluidPoolAxis *down = &pool->axes[0];
    const bool add = !is_tiled(down) || !is_tiled(&pool->axes[1]);
    const int64_t line = pool->axes[1].input * pool->channels, top = picture * down->input;
    int64_t cleared = 0, finished = 0;
    for (int64_t row = 0; row <= down->output; row++) {
        FluidWindow window = {down->input, down->input};
        if (row < down->output)
            window = fluid_pool_window(down, row);
        if (add && window.end > cleared) {
            memset((Real *)pool->x + (top + cleared) * line, 0,
                   (size_t)((window.end - cleared) * line) * sizeof(Real));
            cleared = window.end;
        }
        const int64_t complete = fluid_min(window.first, down->input);
        finish_span(pool, (top + finished) * line, (complete - finished) * line);
        finished = complete;
        if (row < down->output)
            pool_row(pool, picture * down->output + row, add);
    }
}

static bool run_backward(const FluidTask *task, const FluidPart *part) {
    const FluidRange pictures = fluid_share(task->launch.pool.batch, 1, part);
    for (int64_t picture = pictures.first; picture < pictures.end; picture++)
        spread_picture(&task->launch.pool, picture);
    return true;
}

void VARIANT(plan_pool)(FluidTask *task) {
    task->kernel = task->launch.pool.backward ? run_backward : run_forward;
}
