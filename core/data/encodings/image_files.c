#include <stdatomic.h>

#include "core/base/parallel.h"
#include "core/data/encodings/image.h"
#include "core/data/pictures/picture.h"

const char *const fluid_image_fits[] = {"stretch", "crop", NULL};

typedef struct {
    const FluidImage *image;
    const FluidReading *reading;
    FluidFit fit;
    const FluidPictureRow *pictures;
    FluidError **errors; // of each row
    atomic_llong *next;  // pictures differ in size, so each thread takes the next when it is free
} Job;

static bool decode_row(const Job *job, int64_t row) {
    const FluidImage *image = job->image;
    const FluidPictureRow *picture = &job->pictures[row];
    FluidError **error = &job->errors[row];
    uint8_t *field = fluid_reading_field(job->reading, row);
    if (picture->content &&
        !fluid_picture_decode(picture->content, &image->shape, job->fit, field, error))
        return fluid_blame(error, "%s: ", picture->path);
    if (!picture->content &&
        !fluid_picture_read(picture->path, &image->shape, job->fit, field, error))
        return false;
    for (int64_t i = image->pixels - 1; !image->holds_bytes && i >= 0; i--)
        ((float *)field)[i] = (float)field[i] * image->white / 255;
    return true;
}

static bool decode_part(const void *context, int part G_GNUC_UNUSED) {
    const Job *job = context;
    for (int64_t row = 0; (row = atomic_fetch_add(job->next, 1)) < job->reading->chunk->rows;)
        if (!decode_row(job, row))
            return false;
    return true;
}

// The files that a table's cells name. `paths` owns their names.
static bool find_files(const FluidReading *reading, FluidPictureRow *pictures, GStringChunk *paths,
                       FluidError **error) {
    const FluidChunk *chunk = reading->chunk;
    for (int64_t row = 0; row < chunk->rows; row++) {
        const FluidCell *cell = fluid_chunk_cell(chunk, reading->columns[0], row);
        if (cell->kind != FLUID_CELL_TEXT)
            return fluid_reading_reject(reading, row, error, "expected the path of a picture%s",
                                        cell->kind == FLUID_CELL_MISSING ? ", but it is missing"
                                                                         : "");
        g_autofree char *path = fluid_chunk_path(chunk, reading->columns[0], row, error);
        if (!path)
            return false;
        pictures[row].path = g_string_chunk_insert(paths, path);
    }
    reading->tally->has_read_files = true;
    return true;
}

bool fluid_image_read_files(const FluidImage *self, const FluidReading *reading,
                            FluidError **error) {
    const FluidChunk *chunk = reading->chunk;
    if (self->shape.dims[0] > FLUID_PICTURE_MOST_CHANNELS)
        return fluid_reading_reject(reading, 0, error,
                                    "a picture has 1 to 4 channels, but the input's shape, "
                                    "[channels, height, width], is %s",
                                    fluid_shape_text(&self->shape).text);
    const FluidPictureRow *given = chunk->columns[reading->columns[0]].pictures;
    g_autofree FluidPictureRow *found = g_new0(FluidPictureRow, (size_t)chunk->rows);
    g_autoptr(GStringChunk) paths = g_string_chunk_new(1 << 14);
    if (!given && !find_files(reading, found, paths, error))
        return false;
    g_autofree FluidError **errors = g_new0(FluidError *, (size_t)chunk->rows);
    atomic_llong next = 0;
    const int fit = fluid_get_choice(self->base.input.options, "fit", fluid_image_fits);
    const Job job = {self, reading, (FluidFit)MAX(fit, 0), given ? given : found, errors, &next};
    fluid_parallel(fluid_chunk_threads(chunk), decode_part, &job);
    bool decoded = true;
    for (int64_t row = 0; row < chunk->rows; row++) {
        g_autoptr(FluidError) cause = errors[row];
        if (cause && decoded && (given || cause->code != FLUID_ERROR_INPUT))
            g_propagate_error(error, g_error_copy(cause));
        else if (cause && decoded)
            fluid_reading_reject(reading, row, error, "%s", cause->message);
        decoded &= !cause;
    }
    return decoded;
}
