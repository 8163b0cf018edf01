/* A chat template. It is refused with a cause, or gives valid UTF-8 in which no byte of a message counts as
 * the template's own. */
#include "base/utf8.h"
#include "base/util.h"
#include "jinja/jinja.h"
#include "tests/fuzz/harness.h"

static void define(struct jinja *j, const void *context)
{
    struct jinja_value messages = jinja_container(j, JINJA_LIST, 2),
                       message = jinja_container(j, JINJA_DICT, 2);
    jinja_put(&message, "role", jinja_own(j, slice_of("user")));
    jinja_put(&message, "content", jinja_string(slice_of(context)));
    jinja_add(&messages, message);
    jinja_add(&messages, message);
    jinja_define(j, "messages", messages);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
    struct slice source = { (const char *)data, n_bytes }, output;
    struct jinja *jinja = NULL;
    struct error err = { 0 };
    if (jinja_open(&jinja, source, 16 * KIB, &err) < 0 ||
        jinja_render(jinja, define, " Größe\x7f\n", &output, &err) < 0) {
        harness_check_refusal(&err);
    } else {
        REQUIRE(utf8_valid_bytes(output.text, output.n_bytes) == output.n_bytes, "the output is not UTF-8");
        bool can_write_it =
            slice_contains(source, "\x7f") || slice_contains(source, "7f") || slice_contains(source, "7F");
        for (size_t i = 0; i < output.n_bytes && !can_write_it; i++)
            REQUIRE(output.text[i] != '\x7f' || !jinja_is_own(jinja, output.text + i),
                    "a message became markup");
    }
    jinja_close(jinja);
    return 0;
}
