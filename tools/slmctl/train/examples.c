/* Preparing each case once, checking them together, and dividing them into folds. */
#include "examples.h"

#include <math.h>
#include <stdlib.h>

#include "../cli.h"
#include "base/hash.h"
#include "generate/prepared.h"

#define ADVISED_CASES 100
#define MAX_HELD_OUT 200
#define MAX_WARNINGS_SHOWN 5 /* of one kind */

/* A new reference, whose members come as the schema lists them, which is how the model will write them. A
 * whole number loses the ".0" that exports give it. */
static json_t *in_schema_order(json_t *value, const json_t *schema)
{
    double real = json_real_value(value);
    if (json_is_real(value) && real == trunc(real) && fabs(real) < 0x1p53)
        return json_integer((json_int_t)real);
    const char *key;
    json_t *part, *ordered = json_is_object(value)  ? json_object()
                             : json_is_array(value) ? json_array()
                                                    : NULL;
    size_t index;
    json_object_foreach (json_object_get(schema, "properties"), key, part)
        if (json_object_get(value, key))
            json_object_set_new(ordered, key, in_schema_order(json_object_get(value, key), part));
    json_object_update_missing(ordered, value);
    json_array_foreach (value, index, part)
        json_array_append_new(ordered, in_schema_order(part, json_object_get(schema, "items")));
    return ordered ? ordered : json_incref(value);
}

static json_t *order_calls(const json_t *calls, const struct toolset *tools)
{
    json_t *ordered = json_array(), *call;
    size_t index;
    json_array_foreach (calls, index, call) {
        const char *name = member_string(call, "name");
        const json_t *parameters = NULL;
        for (size_t i = 0; i < tools->n_tools; i++)
            parameters = strcmp(tools->tools[i].name, name) == 0 ? tools->tools[i].parameters : parameters;
        json_array_append_new(ordered,
                              json_pack("{ss so}", "name", name, "arguments",
                                        in_schema_order(json_object_get(call, "arguments"), parameters)));
    }
    return ordered;
}

/* The shortest answer that holds all the phrases. */
static json_t *join_phrases(const json_t *phrases)
{
    json_t *text = json_string("");
    for (size_t i = 0; text && i < json_array_size(phrases); i++) {
        struct slice phrase = slice_of(json_string_value(json_array_get(phrases, i)));
        json_t *longer = json_pack("s++%", json_string_value(text), i ? ", " : "", phrase.text,
                                   phrase.n_bytes - (phrase.text[phrase.n_bytes - 1] == '*'));
        json_decref(text);
        text = longer;
    }
    return text;
}

static void *copy_of(const void *bytes, size_t n_bytes)
{
    void *copy = malloc(n_bytes + 1);
    return copy ? memcpy(copy, bytes, n_bytes) : NULL;
}

/* From a request that has just been prepared. */
static int fill_example(struct example *example, const struct examples *examples,
                        const struct request *request, struct engine *engine, struct error *err)
{
    struct engine_request input = request->input;
    json_t *expected = example->item->expected;
    enum case_kind kind = examples->cases->kind;
    input.answer = example->answer = kind == CASES_JSON
                                         ? in_schema_order(expected, request->generation.schema)
                                     : kind == CASES_CALLS ? order_calls(expected, &input.tools)
                                                           : join_phrases(expected);
    struct engine_prepared *prepared;
    if (!input.answer)
        return error_set(err, ERR_MEMORY, "out of memory");
    if (engine_prepare(engine, &input, &prepared, err))
        return -1;
    const struct message *last = &input.messages[input.n_messages - 1];
    size_t n_prompt_ids = prepared->n_ids - prepared->n_answer_ids;
    example->text = (struct slice){ copy_of(last->text, last->n_bytes), last->n_bytes };
    example->sequence = (struct sequence){ copy_of(prepared->ids, prepared->n_ids * sizeof(int32_t)),
                                           prepared->n_ids, prepared->n_answer_ids };
    example->hash = hash_bytes(examples->seed, prepared->ids, n_prompt_ids * sizeof(int32_t));
    engine_prepared_free(prepared);
    return example->text.text && example->sequence.ids ? 0 : error_set(err, ERR_MEMORY, "out of memory");
}

static void free_example(struct example *example)
{
    free((void *)example->text.text);
    free((void *)example->sequence.ids);
    json_decref(example->answer);
}

static int add_example(struct examples *examples, const struct test_case *item, struct preparer *preparer,
                       const struct task *task, struct error *err)
{
    struct example example = { .item = item };
    struct request request = case_request(item, task);
    bool failed = request_prepare(&request, preparer, err) ||
                  fill_example(&example, examples, &request, preparer->engine, err);
    request_release(&request);
    if (failed) {
        free_example(&example);
        return -1;
    }
    examples->items[examples->n_items++] = example;
    examples->n_text_bytes += example.text.n_bytes;
    return 0;
}

static int compare_examples(const void *a, const void *b)
{
    const struct example *x = a, *y = b;
    if (x->hash != y->hash)
        return x->hash > y->hash ? 1 : -1;
    return (x->item > y->item) - (x->item < y->item);
}

/* Returns the number of different prompts. */
static size_t divide(struct examples *examples)
{
    struct example *items = examples->items;
    size_t n_prompts = 0, n_conflicts = 0;
    qsort(items, examples->n_items, sizeof *items, compare_examples);
    for (size_t i = 0; i < examples->n_items; i++) {
        bool repeats = i > 0 && items[i].hash == items[i - 1].hash;
        n_prompts += !repeats;
        items[i].fold = repeats ? items[i - 1].fold : (n_prompts - 1);
        if (repeats && !json_equal(items[i].answer, items[i - 1].answer) &&
            n_conflicts++ < MAX_WARNINGS_SHOWN)
            cli_remark("warning: lines %zu and %zu contradict each other: the input is the same, and the "
                       "expected answer is not",
                       items[i - 1].item->line, items[i].item->line);
    }
    if (n_conflicts > MAX_WARNINGS_SHOWN)
        cli_remark("warning: %zu more cases contradict another", n_conflicts - MAX_WARNINGS_SHOWN);
    for (size_t i = 0; i < examples->n_items; i++) {
        examples->n_held_out += items[i].fold < MAX_HELD_OUT && items[i].fold * N_FOLDS < n_prompts;
        items[i].fold = items[i].fold * N_FOLDS / n_prompts;
    }
    return n_prompts;
}

static bool has_two_answers(const struct examples *examples)
{
    for (size_t i = 1; i < examples->n_items; i++)
        if (!json_equal(examples->items[i].answer, examples->items[0].answer))
            return true;
    return false;
}

int examples_make(struct examples *examples, const struct cases *cases, struct preparer *preparer,
                  const struct task *task, uint64_t seed, struct error *err)
{
    *examples = (struct examples){ cases, calloc(cases->n_items, sizeof *examples->items), .seed = seed };
    if (!examples->items)
        return error_set(err, ERR_MEMORY, "out of memory");
    for (size_t i = 0; i < cases->n_items; i++) {
        if (add_example(examples, &cases->items[i], preparer, task, err) == 0)
            continue;
        if (err->code == ERR_MEMORY)
            return -1;
        if (i - examples->n_items < MAX_WARNINGS_SHOWN)
            cli_remark("warning: line %zu is left out: %s", cases->items[i].line, err->text);
    }
    if (cases->n_items - examples->n_items > MAX_WARNINGS_SHOWN)
        cli_remark("warning: %zu cases are left out in all", cases->n_items - examples->n_items);
    if (examples->n_text_bytes > EXAMPLES_MAX_TEXT_BYTES)
        return error_set(err, ERR_INVALID, "the cases' prompts have %.1f MiB of text; the limit is %d MiB",
                         (double)examples->n_text_bytes / MIB, (int)(EXAMPLES_MAX_TEXT_BYTES / MIB));
    size_t n_prompts = divide(examples);
    if (n_prompts < EXAMPLES_MIN)
        return error_set(
            err, ERR_INVALID,
            "%zu different cases are too few to learn from; it takes %d, and a few hundred do well",
            n_prompts, EXAMPLES_MIN);
    if (!has_two_answers(examples))
        return error_set(err, ERR_INVALID,
                         "all cases expect the same answer, which any input would then get with full "
                         "certainty; add others");
    if (n_prompts < ADVISED_CASES)
        cli_remark("warning: %zu different cases are too few to learn much, or to tell how much; a few "
                   "hundred do well",
                   n_prompts);
    return 0;
}

void examples_free(struct examples *examples)
{
    for (size_t i = 0; i < examples->n_items; i++)
        free_example(&examples->items[i]);
    free(examples->items);
}

bool example_is_right(const struct examples *examples, const struct example *example, json_t *answer)
{
    struct test_case item = *example->item;
    item.answer = answer;
    return cases_is_right(examples->cases, &item);
}

size_t verdicts_count_right(const struct verdict *verdicts, size_t n_verdicts)
{
    size_t n_right = 0;
    for (size_t i = 0; i < n_verdicts; i++)
        n_right += verdicts[i].is_right;
    return n_right;
}

json_int_t count_up(json_t *counts, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(counts, key)) + 1;
    json_object_set_new(counts, key, json_integer(count));
    return count;
}

json_t *examples_find_commonest(const struct examples *examples)
{
    json_t *counts = json_object(), *commonest = NULL;
    json_int_t most = 0;
    for (size_t i = examples->n_held_out; i < examples->n_items; i++) {
        char *text = json_dumps(examples->items[i].answer, JSON_ENCODE_ANY | JSON_SORT_KEYS);
        json_int_t count = count_up(counts, text);
        commonest = count > most ? examples->items[i].answer : commonest;
        most = count > most ? count : most;
        free(text);
    }
    json_decref(counts);
    return commonest;
}

void examples_shuffle(const struct examples *examples, size_t *indexes, size_t n_indexes, uint64_t round)
{
    for (size_t i = n_indexes; i > 1; i--) {
        size_t other = hash_add(hash_add(hash_add(0, examples->seed), round), i) % i, last = indexes[i - 1];
        indexes[i - 1] = indexes[other];
        indexes[other] = last;
    }
}
