/* The text of an answer: examples, and random token streams against a reading of the whole text at once. */
#include <string.h>
#include <utf8proc.h>

#include "base/util.h"
#include "generate/detokenizer.h"
#include "tests/support/support.h"

#define FFFD "\xef\xbf\xbd"
#define OPEN "<open>"
#define CLOSE "<close>"
#define MAX_PIECE_BYTES 12
#define MAX_BYTES 4096

struct transcript {
    _Alignas(64) char memory[8192 + 3 * TOOL_MAX_CALL_BYTES];
    struct detokenizer detokenizer;
    char text[MAX_BYTES], thinking[MAX_BYTES];
};

static void start(struct transcript *transcript, struct detokenizer_rules rules)
{
    struct arena arena = { .base = transcript->memory, .n_bytes = sizeof transcript->memory };
    transcript->text[0] = transcript->thinking[0] = '\0';
    detokenizer_lay_out(&transcript->detokenizer, MAX_PIECE_BYTES, &arena);
    rules.thought_label = rules.thought_label ? rules.thought_label : "";
    detokenizer_start(&transcript->detokenizer, &rules);
}

/* What goes out must be whole characters by utf8proc's judgement, none of them NUL. */
static void receive(char *joined, const struct detokenizer_stream *stream)
{
    for (size_t at = 0; at < stream->n_ready;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t n_bytes =
            utf8proc_iterate((const uint8_t *)stream->bytes + at, stream->n_ready - at, &code);
        assert_true(n_bytes > 0 && code > 0);
        at += n_bytes;
    }
    strncat(joined, stream->bytes, stream->n_ready);
}

static void send(struct transcript *transcript)
{
    receive(transcript->text, &transcript->detokenizer.text);
    receive(transcript->thinking, &transcript->detokenizer.thinking);
    detokenizer_drop_ready(&transcript->detokenizer);
}

/* `script` is tokens parted by '|'. */
static void play(struct transcript *transcript, const char *script)
{
    for (char *rest = support_format("%s", script); rest && !transcript->detokenizer.stopped;) {
        const char *token = strsep(&rest, "|");
        if (strcmp(token, OPEN) == 0)
            detokenizer_open_thought(&transcript->detokenizer);
        else if (strcmp(token, CLOSE) == 0)
            detokenizer_close_thought(&transcript->detokenizer);
        else
            detokenizer_add(&transcript->detokenizer, token, strlen(token));
        send(transcript);
    }
}

static void expect(struct detokenizer_rules rules, const char *script, const char *thinking, const char *text)
{
    struct transcript transcript;
    start(&transcript, rules);
    play(&transcript, script);
    detokenizer_finish(&transcript.detokenizer);
    send(&transcript);
    assert_string_equal(transcript.thinking, thinking);
    assert_string_equal(transcript.text, text);
}

#define STOPS(...)                                                                                           \
    (struct detokenizer_rules)                                                                               \
    {                                                                                                        \
        .stops = (const char *[]){ __VA_ARGS__ }, .n_stops = COUNT_OF(((const char *[]){ __VA_ARGS__ }))     \
    }
#define NO_RULES                                                                                             \
    (struct detokenizer_rules)                                                                               \
    {                                                                                                        \
        0                                                                                                    \
    }

static void stop_strings_cut_the_answer(void **state)
{
    (void)state;
    expect(STOPS("END"), "one E|N|D two", "", "one ");
    expect(STOPS("END"), "one E|N", "", "one EN");
    expect(STOPS("aab"), "a|a|a|a|b|c", "", "aa");
    expect(STOPS("bc", "abcd"), "x|abcd", "", "x");
    expect(STOPS("bc", "abcd"), "xa|bc|d", "", "xa");
    expect(STOPS("\xc3\xa9"), "caf\xc3|\xa8 caf\xc3|\xa9!", "", "caf\xc3\xa8 caf");
    expect(STOPS("x"), "ax\xe2\x82", "", "a");
}

static void bad_bytes_are_replaced(void **state)
{
    (void)state;
    expect(NO_RULES, "\xf0|\x9f|\x98|\x80", "", "\xf0\x9f\x98\x80");
    expect(NO_RULES, "\xe2\x82|z|\xe2\x82", "", FFFD "z" FFFD);
    expect(NO_RULES, "\xc0\xaf|\xed\xa0\x80", "", FFFD FFFD FFFD FFFD FFFD);
    expect(NO_RULES, OPEN "|\xc3|" CLOSE "|\xa9", FFFD, FFFD);
}

static void only_the_first_space_is_dropped(void **state)
{
    (void)state;
    struct detokenizer_rules rules = { .drops_first_space = true };
    expect(rules, "|  a| b", "", " a b");
    expect(rules, "a| b", "", "a b");
    expect(NO_RULES, " a", "", " a");
}

static void thoughts_come_apart(void **state)
{
    (void)state;
    expect(NO_RULES, OPEN "|\n|Hm.|\n\n|So.|\n|" CLOSE "|\n\n|Yes| sir", "Hm.\n\nSo.", "Yes sir");
    expect(NO_RULES, OPEN "|\n\n|" CLOSE "|\n\n|Yes", "", "Yes");
    expect(NO_RULES, CLOSE "|\n|Yes|" CLOSE "| sir", "", "Yes sir");
    expect(NO_RULES, OPEN "|a|" OPEN "| b|\n", "a b\n", "");
    expect((struct detokenizer_rules){ .starts_in_thought = true }, "\nHm|" CLOSE "| Yes", "Hm", "Yes");
    expect(STOPS("."), OPEN "|Hm.|" CLOSE "|Yes|. No", "Hm.", "Yes");
    expect(STOPS("ab"), "xa|" OPEN "|b|" CLOSE "|b", "b", "x");

    struct detokenizer_rules labelled = { .thought_label = "thought\n" };
    expect(labelled, OPEN "|thought|\n|thought\n|x|" CLOSE "|Yes", "thought\nx", "Yes");
    expect(labelled, OPEN "|thought|\n|" CLOSE "|Yes", "", "Yes");
    expect(labelled, OPEN "|though| not|" CLOSE "|thought\n", "though not", "thought\n");
    expect(labelled, OPEN "|tho", "tho", "");
}

static void the_longest_stop_and_whitespace_fit_the_buffers(void **state)
{
    (void)state;
    char stop[ENGINE_MAX_STOP_BYTES + 1] = { 0 };
    memset(stop, 'a', ENGINE_MAX_STOP_BYTES);
    const char *script = "", *blanks = OPEN "|x";
    for (int i = 1; i < ENGINE_MAX_STOP_BYTES; i++) {
        script = support_format("%s|a", script);
        blanks = support_format("%s| ", blanks);
    }
    expect(STOPS(stop), support_format("b%s|a", script), "", "b");
    expect(STOPS(stop), support_format("%s|\xff\xff", script), "", support_format("%s" FFFD FFFD, stop + 1));
    expect(NO_RULES, support_format("%s|y", blanks), support_format("x%255sy", ""), "");
}

/* Fragments whose reading does not depend on their neighbours, since none starts with a continuation byte. */
static const struct fragment {
    const char *bytes, *reading;
} fragments[] = {
    { "a", "a" },
    { "a", "a" },
    { "b", "b" },
    { "b", "b" },
    { " ", " " },
    { "\xc3\xa9", "\xc3\xa9" },
    { "\xc3\xa8", "\xc3\xa8" },
    { "\xe2\x82\xac", "\xe2\x82\xac" },
    { "\xf0\x9f\x98\x80", "\xf0\x9f\x98\x80" },
    { "", FFFD }, /* NUL */
    { "\xff", FFFD },
    { "\xf0\x9f\x98", FFFD },
    { "\xe0\x80", FFFD FFFD },
    { "\xf4\x90\x80\x80", FFFD FFFD FFFD FFFD },
};
#define N_VALID_FRAGMENTS 9

struct random_case {
    char bytes[MAX_BYTES], reading[MAX_BYTES], stops[4][32];
    size_t n_bytes, n_stops;
};

static void append(char *text, const char *more)
{
    memcpy(text + strlen(text), more, strlen(more) + 1);
}

static void make_case(struct random_case *made, uint64_t *seed)
{
    *made = (struct random_case){ .n_stops = support_random(seed) % 5 };
    for (size_t i = 0; i < made->n_stops; i++)
        for (uint32_t n = 2 + support_random(seed) % 3; n > 0; n--)
            append(made->stops[i], fragments[support_random(seed) % N_VALID_FRAGMENTS].bytes);
    for (uint32_t n = support_random(seed) % 60; n > 0; n--) {
        const struct fragment *fragment = &fragments[support_random(seed) % COUNT_OF(fragments)];
        append(made->bytes + made->n_bytes, fragment->bytes);
        made->n_bytes += max_size(1, strlen(fragment->bytes));
        append(made->reading, fragment->reading);
    }
}

/* Where the first whole stop string starts or, failing that and if `or_partial`, one that the end cuts short.
 */
static size_t find_stop(const struct random_case *made, const char *text, bool or_partial)
{
    size_t first = strlen(text);
    for (size_t i = 0; i < made->n_stops; i++) {
        const char *match = strstr(text, made->stops[i]);
        first = match ? min_size(first, match - text) : first;
    }
    for (size_t at = 0; or_partial && text[first] == '\0' && at < first; at++)
        for (size_t i = 0; i < made->n_stops; i++)
            if (strncmp(made->stops[i], text + at, strlen(text + at)) == 0)
                return at;
    return first;
}

/* A second answer without stop strings gives the text so far, and is itself checked against the reading. */
static bool check_case(const struct random_case *made, uint64_t *seed)
{
    static struct transcript cut, whole;
    const char *stops[] = { made->stops[0], made->stops[1], made->stops[2], made->stops[3] };
    start(&cut, (struct detokenizer_rules){ .stops = stops, .n_stops = made->n_stops });
    start(&whole, NO_RULES);
    for (size_t at = 0, n_bytes; at < made->n_bytes; at += n_bytes) {
        n_bytes =
            min_size(support_random(seed) % (1 + support_random(seed) % MAX_PIECE_BYTES), made->n_bytes - at);
        detokenizer_add(&whole.detokenizer, made->bytes + at, n_bytes);
        send(&whole);
        if (cut.detokenizer.stopped)
            continue;
        detokenizer_add(&cut.detokenizer, made->bytes + at, n_bytes);
        send(&cut);
        /* Nothing in doubt has gone out, and nothing else is held back. */
        assert_int_equal(strlen(cut.text), find_stop(made, whole.text, true));
        assert_int_equal(cut.detokenizer.stopped, find_stop(made, whole.text, false) < strlen(whole.text));
    }
    detokenizer_finish(&whole.detokenizer);
    send(&whole);
    detokenizer_finish(&cut.detokenizer);
    send(&cut);
    assert_string_equal(whole.text, made->reading);
    assert_int_equal(strncmp(cut.text, made->reading, strlen(cut.text)), 0);
    assert_int_equal(find_stop(made, cut.text, false), strlen(cut.text));
    if (!cut.detokenizer.stopped)
        assert_string_equal(cut.text, made->reading);
    return cut.detokenizer.stopped;
}

static void no_stream_splits_leaks_or_loses_text(void **state)
{
    (void)state;
    enum { N_CASES = 20000 };
    static struct random_case made;
    uint64_t seed = 4;
    size_t n_stopped = 0;
    for (size_t i = 0; i < N_CASES; i++) {
        make_case(&made, &seed);
        n_stopped += check_case(&made, &seed);
    }
    assert_in_range(n_stopped, N_CASES / 10, N_CASES * 9 / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(stop_strings_cut_the_answer),
        cmocka_unit_test(bad_bytes_are_replaced),
        cmocka_unit_test(only_the_first_space_is_dropped),
        cmocka_unit_test(thoughts_come_apart),
        cmocka_unit_test(the_longest_stop_and_whitespace_fit_the_buffers),
        cmocka_unit_test(no_stream_splits_leaks_or_loses_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
