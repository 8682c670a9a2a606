#include "core/train/resume.h"

#include "core/exec/team.h"
#include "core/ops/schedule.h"
#include "core/train/recipe.h"

#define RECORD_KEY "run"
#define MOST_CHANGES_SHOWN 8

void fluid_start_clear(FluidStart *start) {
    fluid_checkpoint_file_clear(&start->checkpoint);
    g_clear_pointer(&start->record, json_decref);
    g_clear_pointer(&start->recipe, json_decref);
}

json_t *fluid_start_metadata(const FluidStart *start, const FluidRunDirectory *directory,
                             const FluidDevice *device) {
    json_t *record =
        json_pack("{sO sI si ss ss* ss}", "recipe", start->recipe, "horizon_epochs",
                  (json_int_t)start->horizon.epochs, "threads", device->threads, "instruction_set",
                  device->instruction_set, "make", device->make, "release", FLUID_VERSION);
    if (fluid_team_size(device) > 1)
        json_object_set_new(record, "replicas", json_integer(fluid_team_size(device)));
    if (directory->checkpoints_elsewhere)
        json_object_set_new(record, "directory", json_string(directory->absolute));
    return json_pack("{so}", RECORD_KEY, record);
}

// What the run had and what it has now, if that matters to its bits; or NULL.
static char *describe_change(const FluidStart *start, const FluidDevice *device) {
    const char *instructions = fluid_get_string(start->record, "instruction_set");
    const char *make = fluid_get_string(start->record, "make");
    if (start->replicas != fluid_team_size(device))
        return g_strdup_printf("had %d replica%s, and now has %d", start->replicas,
                               fluid_plural(start->replicas), fluid_team_size(device));
    if (!instructions)
        return NULL;
    if (g_strcmp0(fluid_get_string(start->record, "release"), FLUID_VERSION) != 0)
        return g_strdup("comes from another release of fluidctl");
    if (start->threads != device->threads || !g_str_equal(instructions, device->instruction_set))
        return g_strdup_printf("had %d thread%s with %s, and now has %d with %s", start->threads,
                               fluid_plural(start->threads), instructions, device->threads,
                               device->instruction_set);
    if (make && device->make && !g_str_equal(make, device->make))
        return g_strdup_printf("had another make of processor (%s; now %s)", make, device->make);
    return NULL;
}

void fluid_start_compare_device(const FluidStart *start, const FluidDevice *device,
                                const FluidNotes *notes) {
    g_autofree char *change = describe_change(start, device);
    if (change)
        fluid_note(notes,
                   "The run %s: its last bits may differ from those of an uninterrupted run.",
                   change);
}

// Starting over must never cost another run, which shares the checkpoint_dir, its checkpoints.
static bool check_owner(const FluidStart *start, const FluidRunDirectory *directory,
                        FluidError **error) {
    g_autofree char *place = g_path_get_dirname(start->checkpoint.path);
    if (!directory->checkpoints_elsewhere ||
        !g_str_has_prefix(start->checkpoint.path, directory->checkpoints))
        return true;
    const char *recorded = fluid_get_string(start->record, "directory");
    g_autofree char *owner = recorded ? g_strdup(recorded) : g_canonicalize_filename("..", place);
    g_autofree char *events = g_build_filename(owner, FLUID_EVENTS_NAME, NULL);
    return g_str_equal(owner, directory->absolute) || !g_file_test(events, G_FILE_TEST_EXISTS) ||
           fluid_reject(error,
                        "%s holds the checkpoints of another run, %s. Give each run a "
                        "checkpoint_dir of its own.",
                        place, owner);
}

// Parsed, so that the order of keys makes no difference.
static json_t *fitted_state(const FluidInputs *inputs) {
    g_autoptr(GBytes) bytes = fluid_inputs_save(inputs);
    return json_loadb(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), JSON_ALLOW_NUL, NULL);
}

// With the same spec and data, they can differ through `param_path`, or in another release.
static bool compare_inputs(const FluidStart *start, const FluidJob *job, GPtrArray *changes,
                           FluidError **error) {
    g_autoptr(FluidModel) model = fluid_model_from_archive(start->checkpoint.archive, error);
    if (!model)
        return fluid_blame(error, "%s: ", start->checkpoint.path);
    g_autoptr(json_t) before = fitted_state(model->inputs), now = fitted_state(job->data->inputs);
    if (!json_equal(before, now))
        g_ptr_array_add(changes, g_strdup("the inputs have other statistics or vocabularies"));
    return true;
}

static bool find_changes(const FluidStart *start, const FluidJob *job, GPtrArray *changes,
                         FluidError **error) {
    FluidPosition position;
    if (!start->record || fluid_get_integer(start->record, "horizon_epochs") < 1)
        return fluid_reject(error, "%s holds no state to resume from. Start over with --fresh.",
                            start->checkpoint.path);
    if (!fluid_checkpoint_position(start->checkpoint.archive, &position, error))
        return fluid_blame(error, "%s: ", start->checkpoint.path);
    fluid_recipe_compare(json_object_get(start->record, "recipe"), start->recipe, changes);
    const int64_t reached = position.epochs + position.in_epoch;
    if (reached > job->horizon.epochs)
        g_ptr_array_add(changes,
                        g_strdup_printf("trainer.num_epochs is now %" G_GINT64_FORMAT
                                        ", and the run has reached epoch %" G_GINT64_FORMAT,
                                        job->horizon.epochs, reached));
    return changes->len > 0 || compare_inputs(start, job, changes, error);
}

static char *list_changes(const GPtrArray *changes) {
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < MIN(changes->len, MOST_CHANGES_SHOWN); i++)
        g_string_append_printf(text, "\n  %s", (const char *)changes->pdata[i]);
    if (changes->len > MOST_CHANGES_SHOWN)
        g_string_append_printf(text, "\n  and %u more", changes->len - MOST_CHANGES_SHOWN);
    return g_string_free(text, false);
}

// With no checkpoint, a model that is there may be all that is left of another run.
static bool check_lone_model(const FluidRunDirectory *directory, const FluidSpec *spec,
                             FluidError **error) {
    if (!g_file_test(directory->model, G_FILE_TEST_EXISTS))
        return true;
    g_autoptr(FluidError) ignored = NULL;
    g_autoptr(FluidSpec) last = fluid_spec_load(directory->spec, NULL, &ignored);
    return (last && fluid_recipe_specs_agree(last, spec)) ||
           fluid_reject(error,
                        "%s holds the model of another spec, and no checkpoint to resume from.\n"
                        "Replace it with --fresh, or keep it and use another --out.",
                        directory->path);
}

void fluid_start_read_record(FluidStart *start) {
    start->record = fluid_archive_metadata(start->checkpoint.archive, RECORD_KEY);
}

void fluid_start_follow_record(FluidStart *start) {
    start->horizon.epochs = fluid_get_integer(start->record, "horizon_epochs");
    start->threads = (int)CLAMP(fluid_get_integer(start->record, "threads"), 0, G_MAXINT16);
    start->replicas = (int)CLAMP(fluid_get_integer(start->record, "replicas"), 1, G_MAXINT);
}

static void note_spent_schedule(const FluidStart *start, const FluidJob *job,
                                const FluidNotes *notes) {
    json_t *options = NULL;
    fluid_get_one_of(fluid_spec_section(job->spec, "optimizer"), &options);
    if (job->horizon.epochs > start->horizon.epochs &&
        fluid_schedule_spans_run(json_object_get(options, "learning_rate")))
        fluid_note(notes,
                   "The learning rate's schedule still ends with epoch %" G_GINT64_FORMAT
                   ", so later epochs learn little or nothing. With --fresh, it spans all "
                   "%" G_GINT64_FORMAT ".",
                   start->horizon.epochs, job->horizon.epochs);
}

static void start_over(FluidStart *start) {
    fluid_checkpoint_file_clear(&start->checkpoint);
    g_clear_pointer(&start->record, json_decref);
}

bool fluid_start_decide(FluidStart *start, const FluidJob *job, const FluidRunDirectory *directory,
                        FluidResumePolicy policy, const FluidNotes *notes, FluidError **error) {
    *start = (FluidStart){{.serial = -1}, job->horizon, .recipe = fluid_recipe_new(job)};
    g_autoptr(FluidError) ignored = NULL;
    if (policy != FLUID_RESTART) {
        if (!fluid_run_directory_find(directory, &start->checkpoint, notes, error))
            return false;
    } else if (directory->checkpoints_elsewhere) {
        fluid_run_directory_find(directory, &start->checkpoint, NULL, &ignored);
    }
    if (!start->checkpoint.archive)
        return policy != FLUID_RESUME_OR_REFUSE || check_lone_model(directory, job->spec, error);

    fluid_start_read_record(start);
    g_autoptr(GPtrArray) changes = g_ptr_array_new_with_free_func(g_free);
    if (policy != FLUID_RESTART && !find_changes(start, job, changes, error))
        return false;
    if (policy != FLUID_RESTART && changes->len == 0) {
        fluid_start_follow_record(start);
        note_spent_schedule(start, job, notes);
        return true;
    }
    if (!check_owner(start, directory, error))
        return false;
    g_autofree char *list = list_changes(changes);
    if (policy == FLUID_RESUME_OR_REFUSE)
        return fluid_reject(error,
                            "%s cannot be resumed, because this has changed:%s\n"
                            "Start over with --fresh, or keep the run and use another --out.",
                            directory->path, list);
    if (policy == FLUID_RESUME_OR_RESTART)
        fluid_note(notes, "Starting %s over, because this has changed:%s", directory->path, list);
    start_over(start);
    return true;
}
