// A model as data: a Program is Blocks of Variables and of the Operators between them.
//
// A variable that is not persistable is written once. Assigning to its name makes a new variable,
// which takes the name over, and a sub-block is a function from parameters to results. So no pass
// has to reason about values that change, or look outside the block that it is in.
#pragma once

#include "core/base/each.h"
#include "core/program/op_type.h"

// One level of a batch's LoD.
typedef struct {
    int64_t sequences;
    const int64_t *offsets, *host_offsets; // the first is their mirror on the device
    int64_t longest;                       // the length of its longest sequence
} FluidLevel;

struct FluidVariable {
    char *name;
    FluidBlock *block;
    unsigned index; // in block->variables
    FluidDtype dtype;
    FluidShape shape; // may hold FLUID_UNKNOWN
    int lod_level;
    FluidKind kind;
    bool unset; // a tensor with no value yet, or an array with no element: the shape is open
    FluidVariable *outer; // while a sub-block is being built: what this parameter of it stands for
    bool persistable;     // lives in a Scope, between runs
    bool stop_gradient;   // set on a parameter, it freezes it
    json_t *parameter;    // its ParamAttr in normal form if it is a parameter, else NULL

    // What layers need to know about an input. None is saved or cloned.
    int64_t classes;        // the number of distinct ids, or 0
    int64_t longest;        // the most rows of a sequence in the training data, or 0
    FluidVariable *weights; // set if its sequences of ids are sparse rows: each id's value

    // Set only in a plan's own copy of the Program, where `shape` is the batch's too.
    void *data;
    const FluidLevel *levels; // [lod_level], outermost first
};

typedef enum { FLUID_FORWARD, FLUID_BACKWARD, FLUID_OPTIMIZE } FluidRole;

// A sub-block. Its parameters take the values of its op's slot "inputs", in order, and its results
// become those of "outputs". It touches nothing else.
typedef struct {
    FluidProgram *program;
    GStrv parameters, results;
} FluidBody;

struct FluidOperator {
    const FluidOpType *type;
    bool is_gradient; // computes the gradient of an op of `type`
    FluidRole role;
    GArray *operands;   // of FluidOperand
    json_t *attributes; // in normal form
    uint64_t id;        // picks its random stream; shared with its gradient op and its clones
    char *origin;       // where the user asked for it, such as "net.yaml:14:5: fc"; may be NULL
    GPtrArray *bodies;  // of FluidBody
    FluidOperator *activation; // set by fusion: an op, or gradient op, that runs as its epilogue
    bool pooled; // set by fusion: a convolution that gives the maxima of its result's 2x2 windows
};

struct FluidBlock {
    FluidProgram *program;
    FluidBlock *parent;   // of a sub-block that is being built
    GPtrArray *variables; // in order of declaration
    GHashTable *names;
    GPtrArray *operators;
};

struct FluidProgram {
    FluidBlock *block;
    uint64_t next_id;
    uint64_t random_seed;

    // What memory_optimize and release_memory ask of its plans, as in FluidPlanOptions.
    bool no_memory_optimize, equal_sizes_only, release_memory;
    GStrv skip_opt_set;

    // These are not cloned.
    uint64_t revision;    // no other program has it; what fluid.h changes gets a new one
    GHashTable *counters; // of its builders' automatic names; may be NULL
    const char *previous; // interned: the last output of fluid_layers, or NULL
};
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidProgram, fluid_program_free)

// Gives it a new revision, so that an Executor plans it again.
void fluid_program_revise(FluidProgram *program);

// `program`, or the default main program if that is NULL.
FluidProgram *fluid_program_or_default(const FluidProgram *program);

// Fluid's get_var: a variable of the global block, or an error that suggests a near name.
FluidVariable *fluid_program_get_variable(const FluidProgram *program, const char *name,
                                          FluidError **error);

// A copy of the ops in [first, end), and of the variables that they mention.
FluidProgram *fluid_program_slice(const FluidProgram *program, guint first, guint end);

// Whether an op of the program, or of a sub-block at any depth, has a type with one of `flags`.
bool fluid_program_has_op(const FluidProgram *program, unsigned flags);
bool fluid_operator_has_flag(const FluidOperator *op, unsigned flags);

void fluid_body_free(FluidBody *body);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidBody, fluid_body_free)

// Declaring a name again gives the same variable, or an error if the declarations differ.
FluidVariable *fluid_block_declare(FluidBlock *block, const char *name, FluidDtype dtype,
                                   FluidShape shape, int lod_level, FluidError **error);

// The same for a variable that is like `model`: see fluid_variable_resemble.
FluidVariable *fluid_block_declare_like(FluidBlock *block, const char *name,
                                        const FluidVariable *model, FluidError **error);

// The variable of `block` that stands for `variable`: itself, or a parameter if it is an
// ancestor's.
FluidVariable *fluid_block_capture(FluidBlock *block, FluidVariable *variable);

// Takes over the kind, dtype, shape and LoD of `model`.
void fluid_variable_resemble(FluidVariable *variable, const FluidVariable *model);

// For a shape with no unknown dimension.
size_t fluid_variable_bytes(const FluidVariable *variable);

// Gives `variable` a name that is not in use.
void fluid_variable_rename(FluidVariable *variable, const char *name);

// Deletes the variables that no op mentions, apart from those named in `kept` (ended by NULL).
void fluid_block_drop_unused(FluidBlock *block, const char *const *kept);

// The last op that writes `variable`, or NULL.
FluidOperator *fluid_variable_producer(const FluidVariable *variable);

// An operator with no operands, in no block. Steals `attributes`.
FluidOperator *fluid_operator_new(const FluidOpType *type, json_t *attributes);
void fluid_operator_free(FluidOperator *op);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidOperator, fluid_operator_free)

// Adds an operand at the end of a slot. The result is valid until the next is added.
FluidOperand *fluid_operator_add(FluidOperator *op, const char *slot, FluidVariable *variable,
                                 unsigned access);

// The operand at `position` in a slot, or NULL; and the variable of the slot's first.
FluidOperand *fluid_operator_operand(const FluidOperator *op, const char *slot, int position);
FluidVariable *fluid_operator_variable(const FluidOperator *op, const char *slot);

// Whether `op`, which may be NULL, has one of `types`: names between blanks. A gradient op has the
// type of the op that it differentiates.
bool fluid_operator_is(const FluidOperator *op, const char *types);

int fluid_operator_count(const FluidOperator *op, const char *slot);

// The operands that FluidOpFlags calls the result and the source; NULL if there is none.
FluidOperand *fluid_operator_result(const FluidOperator *op);
FluidOperand *fluid_operator_source(const FluidOperator *op);

// The slots of the operands that fusion adds for an op's epilogue.
#define FLUID_ADDEND "@addend"
#define FLUID_BIAS "@bias"
#define FLUID_SAVED "@saved"

// The slot that a replica's op gets if it draws for its part of a batch. It holds a FluidShard.
#define FLUID_SHARD "@shard"

// The name of the slot or variable that holds the gradient of `name`, interned.
const char *fluid_gradient_name(const char *name);

// "x" for "x@GRAD", and any other name as it is. To be freed.
char *fluid_forward_name(const char *name);

// The name that the user knows, without what passes add to it after an "@". To be freed.
char *fluid_shown_name(const char *name);

// NOLINTBEGIN(bugprone-macro-parentheses): `operand` is being declared
#define FLUID_EACH_OPERAND(operand, op)                                                            \
    for (FluidOperand *operand = (FluidOperand *)(op)->operands->data;                             \
         operand < (FluidOperand *)(op)->operands->data + (op)->operands->len; operand++)
// NOLINTEND(bugprone-macro-parentheses)
