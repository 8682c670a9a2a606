#include "core/base/words.h"
#include "core/program/program.h"

#include <string.h>

FluidOperator *fluid_operator_new(const FluidOpType *type, json_t *attributes) {
    FluidOperator *op = g_new0(FluidOperator, 1);
    op->type = type;
    op->attributes = attributes;
    op->operands = g_array_sized_new(false, false, sizeof(FluidOperand), 4);
    op->bodies = g_ptr_array_new_with_free_func((GDestroyNotify)fluid_body_free);
    return op;
}

void fluid_operator_free(FluidOperator *op) {
    if (!op)
        return;
    fluid_operator_free(op->activation);
    g_ptr_array_unref(op->bodies);
    g_array_unref(op->operands);
    json_decref(op->attributes);
    g_free(op->origin);
    g_free(op);
}

FluidOperand *fluid_operator_add(FluidOperator *op, const char *slot, FluidVariable *variable,
                                 unsigned access) {
    FluidOperand added = {g_intern_string(slot), 0, variable, access};
    FLUID_EACH_OPERAND (operand, op)
        added.position += operand->slot == added.slot;
    g_array_append_val(op->operands, added);
    return &g_array_index(op->operands, FluidOperand, op->operands->len - 1);
}

FluidOperand *fluid_operator_operand(const FluidOperator *op, const char *slot, int position) {
    FLUID_EACH_OPERAND (operand, op)
        if (operand->position == position && strcmp(operand->slot, slot) == 0)
            return operand;
    return NULL;
}

FluidVariable *fluid_operator_variable(const FluidOperator *op, const char *slot) {
    const FluidOperand *operand = fluid_operator_operand(op, slot, 0);
    return operand ? operand->variable : NULL;
}

bool fluid_operator_is(const FluidOperator *op, const char *types) {
    return op && fluid_words_have(types, op->type->name);
}

int fluid_operator_count(const FluidOperator *op, const char *slot) {
    int count = 0;
    FLUID_EACH_OPERAND (operand, op)
        count += strcmp(operand->slot, slot) == 0;
    return count;
}

bool fluid_operator_has_flag(const FluidOperator *op, unsigned flags) {
    FLUID_EACH (FluidBody, body, op->bodies)
        if (fluid_program_has_op(body->program, flags))
            return true;
    return op->type->flags & flags;
}

static FluidOperand *first_of(const FluidOperator *op, const FluidSlot *slots) {
    if (!slots)
        return NULL;
    return fluid_operator_operand(
        op, op->is_gradient ? fluid_gradient_name(slots->name) : slots->name, 0);
}

FluidOperand *fluid_operator_result(const FluidOperator *op) {
    return first_of(op, op->is_gradient ? op->type->inputs : op->type->outputs);
}

FluidOperand *fluid_operator_source(const FluidOperator *op) {
    return first_of(op, op->is_gradient ? op->type->outputs : op->type->inputs);
}

const char *fluid_operator_name(const FluidOperator *op) {
    if (!op)
        return NULL;
    g_autofree char *name =
        g_strconcat(op->type->name, op->is_gradient ? "_grad" : "",
                    fluid_operator_variable(op, FLUID_ADDEND) ? "+add" : "",
                    fluid_operator_variable(op, FLUID_BIAS) ? "+bias" : "",
                    op->pooled ? "+pool" : "", op->activation ? "+" : NULL,
                    op->activation ? fluid_operator_name(op->activation) : NULL, NULL);
    return g_intern_string(name);
}

const char *fluid_gradient_name(const char *name) {
    g_autofree char *gradient = g_strconcat(name, "@GRAD", NULL);
    return g_intern_string(gradient);
}

char *fluid_forward_name(const char *name) {
    const char *suffix = fluid_gradient_name("");
    return g_strndup(name, strlen(name) - (g_str_has_suffix(name, suffix) ? strlen(suffix) : 0));
}

char *fluid_shown_name(const char *name) {
    const int length = *name ? 1 + (int)strcspn(name + 1, "@") : 0;
    return g_strdup_printf("%.*s%s", length, name, strstr(name, "@GRAD") ? "@GRAD" : "");
}
