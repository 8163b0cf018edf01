/* Tasks in the configuration, and the requests that they make. */
#include <string.h>

#include "base/util.h"
#include "daemon/request/prepare.h"
#include "daemon/request/sizing.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/support/rig.h"
#include "tests/support/tiny.h"

static struct config config;
static struct engine *engine;
static struct json_pool pool;
static struct preparer preparer;
static struct request out;
static struct error err;

static int release(void **state)
{
    (void)state;
    request_release(&out);
    out = (struct request){ 0 };
    preparer_close(&preparer);
    json_pool_close(&pool);
    engine_close(engine);
    engine = NULL;
    config_free(&config);
    return 0;
}

/* The tasks begin on line 2. */
static int try_load(const char *tasks, const char *rest)
{
    const char *path = support_scratch("slmd.yaml"),
               *text = support_format("tasks:\n%s\nnode: gw\n%s", tasks, rest);
    support_write_file(path, text, strlen(text));
    release(NULL);
    return config_load(&config, path, &err);
}

static const struct task *load(const char *tasks, const char *rest)
{
    if (try_load(tasks, rest))
        fail_msg("%s", err.text);
    return config.tasks->tasks;
}

static int try_start(const char *tasks, const char *rest)
{
    load(tasks,
         support_format("model: {path: %s, threads: 1}\n%s", support_tiny_model("qwen3", "f32"), rest));
    struct sizing sizing;
    sizing_init(&sizing, &config);
    if (sizing_open_engine(&engine, config.model.path, &config, &sizing, &err) ||
        json_pool_open(&pool, sizing.json_bytes, &err))
        fail_msg("%s", err.text);
    preparer = (struct preparer){ .config = &config, .engine = engine, .pool = &pool };
    return preparer_add_all(&preparer, &err);
}

static void start(const char *tasks, const char *rest)
{
    if (try_start(tasks, rest))
        fail_msg("%s", err.text);
}

static int try_prepare(struct request request)
{
    request_release(&out);
    out = request;
    return request_prepare(&out, &preparer, &err);
}

static int try_ask(const char *client, const char *text)
{
    struct request request = { .payload = slice_of(double_quotes(text)) };
    snprintf(request.route.client, NAME_SIZE, "%s", client);
    return try_prepare(request);
}

static const struct engine_request *ask(const char *text)
{
    if (try_ask("me", text))
        fail_msg("%s", err.text);
    return &out.input;
}

static const char *chat_of(const struct engine_request *request)
{
    const char *chat = "";
    for (const struct message *m = request->messages; m < request->messages + request->n_messages; m++)
        chat = support_format("%s%c:%.*s|", chat, "SUAT"[m->role], (int)m -> n_bytes, m -> text);
    return chat;
}

static void test_the_model_is_told_how_to_write_dates(void **state)
{
    (void)state;
    start("  a: {schema: {format: date}}\n", "");
    assert_string_equal(chat_of(ask("{'prompt': 'When?', 'schema': {'items': {'format': 'date'}}}")),
                        "U:When?\n\nWrite dates as YYYY-MM-DD.|");
    assert_string_equal(chat_of(ask("{'prompt': 'When?', 'schema': {'format': 'date'}, 'raw': true}")),
                        "U:When?|");
    assert_string_equal(chat_of(ask("{'prompt': 'When?', 'schema': {'format': 'uuid'}}")), "U:When?|");
    assert_string_equal(chat_of(ask("{'prompt': 'When?', 'task': 'a'}")),
                        "U:When?\n\nWrite dates as YYYY-MM-DD.|");
    assert_string_equal(
        chat_of(
            ask("{'prompt': 'When?', 'schema': {'anyOf': [{'format': 'date-time'}, {'format': 'time'}]}}")),
        "U:When?\n\nWrite times as HH:MM:SS.\nWrite timestamps as YYYY-MM-DDTHH:MM:SS.|");
    assert_true(ask("{'prompt': 'When?', 'schema': {'format': 'time'}}")->now > 0);
}

static void test_tasks_build_on_generation_wherever_that_stands(void **state)
{
    (void)state;
    const struct task *task =
        load("  a: {max_tokens: 9, stop: [x], subscribe: ['p/{node}/+', q], documents: m.db}\n"
             "  b: {system: '', seed: null}",
             "generation: {system: S, stop: [y, z], seed: 7}");
    assert_int_equal(config.tasks->n_tasks, 2);
    assert_int_equal(task->settings.max_tokens, 9);
    assert_string_equal(task->settings.system, "S");
    assert_int_equal(task->settings.stop.n_items, 1);
    assert_string_equal(task->subscribe.items[0], "p/gw/+");
    assert_string_equal(task->documents, support_scratch("m.db"));
    assert_int_equal(task->max_passages, 3);
    assert_string_equal(task[1].settings.system, "");
    assert_int_equal(task[1].settings.stop.n_items, 2);
    assert_int_equal(task[1].settings.seed, 7);
}

static void test_yaml_becomes_json_with_its_types_and_order(void **state)
{
    (void)state;
    const struct task *task = load(
        "  a:\n    schema:\n      z: &list [on, off, yes, no, NO, true, False, 'true', null, ~, 'null']\n"
        "      y: [1, -2, +3, 0x1F, 0.5, 1e3, .5, '4', 0042, 1.2.3, E-042, 1e, 12:30, inf, -, '']\n"
        "      type: [string, null]\n      1: {type: null, const: null}\n      again: *list",
        "");
    char text[512] = "";
    json_dumpb(task->settings.schema, text, sizeof text - 1, JSON_COMPACT);
    const char *list = "['on','off','yes','no','NO',true,false,'true',null,null,'null']";
    assert_string_equal(
        text,
        double_quotes(support_format(
            "{'z':%s,'y':[1,-2,3,31,0.5,1000.0,0.5,'4','0042','1.2.3','E-042','1e','12:30','inf','-',''],"
            "'type':['string','null'],'1':{'type':'null','const':null},'again':%s}",
            list, list)));
}

static void assert_json(const json_t *value, const char *expected)
{
    char text[512] = "";
    json_dumpb(value, text, sizeof text - 1, JSON_COMPACT);
    assert_string_equal(text, double_quotes(expected));
}

static void test_unquoted_text_stays_text_where_only_text_fits(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "{enum: [E10, 404, 1E3, 1.10, 1E999, True], type: string}",
          "{'enum':['E10','404','1E3','1.10','1E999','True'],'type':'string'}" },
        { "{type: [string, null], enum: [404, null]}", "{'type':['string','null'],'enum':['404',null]}" },
        { "{type: [string, integer], enum: [404]}", "{'type':['string','integer'],'enum':[404]}" },
        { "{type: string, anyOf: [{const: 7}]}", "{'type':'string','anyOf':[{'const':'7'}]}" },
        { "{properties: {1: {title: 2}, name: true}, required: [1]}",
          "{'properties':{'1':{'title':'2'},'name':true},'required':['1']}" },
        { "{const: {name: 5, type: string, enum: [1]}}", "{'const':{'name':5,'type':'string','enum':[1]}}" },
        { "!!map {enum: !!seq [!!str 1.10, !!int '7', !!float 2, !!bool true, !!null ~]}",
          "{'enum':['1.10',7,2.0,true,null]}" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_json(load(support_format("  a: {schema: %s}", cases[i][0]), "")->settings.schema, cases[i][1]);
    assert_json(
        load("  a: {messages: [{content: 900}, {content: null, tool_calls: [{arguments: {id: 9}}]}]}", "")
            ->messages,
        "[{'content':'900'},{'content':null,'tool_calls':[{'arguments':{'id':9}}]}]");
}

static void test_topics_may_hold_spaces_and_commas(void **state)
{
    (void)state;
    const struct task *task =
        load("  a:\n    subscribe:\n      - Site A/Line 1/+\n      - s7/DB1,REAL0\n      - 'p/a, b'", "");
    assert_int_equal(task->subscribe.n_items, 3);
    assert_string_equal(task->subscribe.items[2], "p/a, b");
}

static void test_a_task_that_subscribes_is_only_for_its_clients(void **state)
{
    (void)state;
    load("  closed: {subscribe: a}\n  shared: {subscribe: b, clients: hmi}\n  open: {}", "");
    assert_null(task_call(config.tasks, "closed", "hmi", &err));
    assert_null(task_call(config.tasks, "shared", "other", &err));
    assert_non_null(task_call(config.tasks, "shared", "hmi", &err));
    assert_non_null(task_call(config.tasks, "open", "other", &err));
    assert_non_null(task_call(config.tasks, "closed", NULL, &err));
    assert_int_equal(try_load("  a: {subscribe: a}", "generation.task: a"), -1);
    support_assert_contains(err.text, ":4: generation.task: nobody may call task a");
}

static void assert_refusals(const char *const (*cases)[2], size_t n_cases)
{
    for (size_t i = 0; i < n_cases; i++) {
        if (try_load(cases[i][0], "") == 0)
            fail_msg("accepted: %s", cases[i][0]);
        assert_int_equal(err.code, ERR_SETTING);
        support_assert_contains(err.text, cases[i][1]);
    }
}

static void test_mistakes_name_line_and_key(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "  a:\n    subscibe: x",
          "slmd.yaml:3: tasks.a.subscibe: unknown key; the nearest known key is subscribe" },
        { "  a: {temprature: 1}", "the nearest known key is temperature" },
        { "  a:\n    seed: 1\n    seed: 2", ":4: tasks.a.seed: is given twice, first on line 3" },
        { "  a: {}\n  a: {}", ":3: tasks.a: is given twice" },
        { "  a/b: {}", "tasks.a/b: a task's name must be usable as one topic level" },
        { "  subscribe: x", ":2: tasks.subscribe: is a task" },
        { "  - a", ":1: tasks: is a section, not a list" },
        { "  a: {task: b}", "tasks.a.task: belongs in a request" },
        { "  a: {priority: 10}", "tasks.a.priority: must be from 0 to 9" },
        { "  a: {prompt: {payload}}", ":2: 'payload' is a key with no value; quote the text" },
        { "  a: {prompt: [x]}", "tasks.a.prompt: must be a single value (quote" },
        { "  a:\n    messages:\n      - {role: user, content: Pump 3 tripped, call the brigade}",
          ":4: 'call the brigade' is a key with no value; quote the text" },
        { "  a: {schema: {maximum: 1,500}}", "'500' is a key with no value" },
        { "  a:\n    prompt: Pump #3 says {payload}", ":3: tasks.a.prompt: the text ends at #" },
        { "  a:\n    messages:\n      - role: user\n        content: Pump #3 tripped",
          ":5: tasks.a.messages: the text ends at #" },
        { "  a: {schema: {type: string, enum: [a, null]}}", "null is no string; quote it" },
        { "  a: {prompt: 'Alarm: {{ payload }}'}", "tasks.a.prompt: {{ payload }} would stay as text" },
        { "  a: {topic: x}", "the nearest known key is subscribe" },
        { "  a:\n    subscribe: plant/a, plant/b",
          ":3: tasks.a.subscribe: is read as a single entry; write a list as [plant/a, plant/b]" },
        { "  a: {subscribe: 'plant/a,site/b'}", "[plant/a, site/b]" },
        { "  a: {subscribe: plant/a plant/b}", "[plant/a, plant/b]" },
        { "  a:\n    subscribe:\n      -plant/a\n      -site/b", "[plant/a, site/b]" },
        { "  a: {subscribe: line/*/alarm}", "write line/+/alarm" },
        { "  a: {subscribe: ['line*/**']}", "write +/#" },
        { "  a: {subscribe: \u201cplant/a\u201d}", ":2: a text in curly quotes" },
        { "  a:\n    subscribe:\n      # - plant/a", "tasks.a.subscribe: has no entries" },
        { "  a: {subscribe: p/+, publish: o/*}", "tasks.a.publish: must be one topic" },
        { "  a:\n    clients: hmi1, hmi2", "write a list as [hmi1, hmi2]" },
        { "  a:\n    clients:\n      - hmi1,hmi2", "write a list as [hmi1, hmi2]" },
        { "  a: {clients: '*'}", "tasks.a.clients: takes no wildcard" },
        { "  a:\n    clients:\n      # - hmi1", ":3: tasks.a.clients: has no entries" },
        { "  a: {clients: [hmi, b]}\n  b: {subscribe: p}",
          ":2: tasks.a.clients: b is also a task that subscribes" },
        { "  a:\n\n    prompt: '{text}'", ":4: tasks.a.prompt: refers to the result, as only output may" },
        { "  a: {prompt: '{1}'}", "tasks.a.prompt: refers to the message's topic" },
        { "  a: {subscribe: p/l+/x}", "tasks.a.subscribe: p/l+/x has a wildcard" },
        { "  a: {subscribe: p/#/x}", "goes on after #" },
        { "  a: {subscribe: $share/g/x}", "set mqtt.pool" },
        { "  a: {subscribe: 'p/{1}'}", "may hold {node}, but no other braces" },
        { "  a: {publish: x}", "tasks.a.publish: needs subscribe" },
        { "  a: {subscribe: [p/+, q], publish: 'o/{1}'}", "has {1}, but q has not that many wildcards" },
        { "  a: {subscribe: p/+, publish: o/+}",
          "tasks.a.publish: the topic to publish to holds a wildcard" },
        { "  a: {subscribe: p, publish: 'o/{topic}'}", "cannot hold {topic}" },
        { "  a: {subscribe: p, errors: 'o/{item.a}'}",
          "errors: refers to an item, but the task has no each" },
        { "  a: {each: payload}", "tasks.a.each: needs subscribe" },
        { "  a: {subscribe: p, each: Messages}", "each: must be payload or a field of it" },
        { "  a: {subscribe: p, each: 'payload.M*'}", "each: has a * that is not a whole step" },
        { "  a: {subscribe: p, encoding: latin-99}", "encoding: latin-99 is none of the names" },
        { "  a: {subscribe: p, when: {Active: true}}", "when: Active is none of payload" },
        { "  a: {subscribe: p, when: {payload.a: {min: 1}}}", "payload.a: min is no keyword" },
        { "  a: {subscribe: p, when: {payload.a: [1, 2]}}", "write {enum: [...]}" },
        { "  a: {subscribe: p, when: {payload.a: }}", "payload.a has no value" },
        { "  a: {subscribe: p, errors: none}", "errors: would be a topic named none" },
        { "  a: {subscribe: p, when: payload.a > 1}", "when: must be a mapping" },
        { "  a: {subscribe: p, retained: true, tools: [{name: f}]}", "retained: must be false with tools" },
        { "  a: {subscribe: p, retain: true}", "retain: needs publish" },
        { "  a: {min_certainty: 0.5}", "min_certainty: needs a schema or tools" },
        { "  a: {subscribe: p, publish: q, schema: {}, output: json, min_certainty: 0.5}", "needs review" },
        { "  a: {subscribe: p, publish: q, schema: {}, output: ['{json}'], min_certainty: 0.5}",
          "needs review" },
        { "  a: {subscribe: p, review: r}", "review: needs min_certainty or documents" },
        { "  a: {subscribe: p, publish: o, output: {a: '{json}'}}",
          "output: has {json}, which needs a schema" },
        { "  a: {subscribe: p, publish: o, output: {a: ['{json.stp}']}, schema: {properties: {stop: {}}}}",
          "{json.stp} is none of the schema's properties" },
        { "  a: {subscribe: p, publish: o, output: '{json.stp}', schema: {properties: {stop: {}}}}",
          "{json.stp} is none of the schema's properties" },
        { "  a: {subscribe: p, publish: o, output: '{{\"a\": \"{text}\"}}'}", "write a mapping" },
        { "  a: {subscribe: p, publish: o, output: xml}", "tasks.a.output: must be reply, json or text" },
        { "  a: {subscribe: p, publish: o, output: json}", "json needs a schema or tools" },
        { "  a: {subscribe: p, output: text}", "tasks.a.output: needs publish" },
        { "  a: {subscribe: p, raw: true}", "tasks.a.raw: must be false" },
        { "  a: {max_passages: 2}", "tasks.a.max_passages: needs documents" },
        { "  a: {clients: [a/b]}", "tasks.a.clients: must be usable as one topic level" },
        { "  a: {messages: hi}", "tasks.a.messages: must be a list" },
        { "  a: {schema: s.json}", "tasks.a: schema must be an object" },
        { "  a:\n    schema:\n      x: 1\n      x: 2", ":5: tasks.a.schema: x is given twice" },
        { "  a: {schema: {maximum: 1e999}}", "1e999 is too large" },
        { "  a: {schema: &s {items: *s}}", "&s holds itself" },
        { "  a: {schema: {<<: {type: object}}}", "the merge key" },
    };
    assert_refusals(cases, COUNT_OF(cases));

    const char *doubling = "  a:\n    schema:\n      k0: &k0 [1, 1]\n";
    for (int i = 1; i < 40; i++)
        doubling = support_format("%s      k%d: &k%d [*k%d, *k%d]\n", doubling, i, i, i - 1, i - 1);
    assert_int_equal(try_load(doubling, ""), -1);
    support_assert_contains(err.text, "take over 8 MiB");
}

static void test_output_that_feeds_the_input_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "  a: {subscribe: p/#, publish: p/out}", ":2: tasks.a.subscribe: its own results or errors" },
        { "  a: {subscribe: p/+/x, publish: 'p/{1}-done/x'}", "(a -> a)" },
        { "  a: {subscribe: in/#, publish: '{1}'}", "(a -> a)" },
        { "  a: {subscribe: p/in, publish: 'p/{payload.to}'}", "(a -> a)" },
        { "  a: {subscribe: p/in, each: payload, publish: 'p/i{key}'}", "(a -> a)" },
        { "  a: {subscribe: p/+, errors: 'p/{1}-failed'}", "(a -> a)" },
        { "  a: {subscribe: p/+, schema: {}, min_certainty: 0.5, review: p/review}", "(a -> a)" },
        { "  a: {subscribe: p, errors: 'slm/gw/{payload}'}",
          "tasks.a.errors: can be one of the daemon's own" },
        { "  a: {subscribe: p/gw, publish: 'p/{node}'}", "(a -> a)" },
        { "  z: {subscribe: zero, publish: one/0}\n  a: {subscribe: one/+, publish: 'two/{1}'}\n"
          "  c: {subscribe: three, publish: one/x}\n  b: {subscribe: [other, two/x], publish: three}",
          ":3: tasks.a.subscribe: its own results or errors would come back as its input (a -> b -> c -> "
          "a)" },
        { "  a: {subscribe: slm/gw/response/#, publish: out, output: text}", "(a -> a)" },
        { "  a: {subscribe: x}\n  b: {subscribe: slm/line3/response/a/+, publish: x}", "(a -> b -> a)" },
        { "  a: {subscribe: slm/+/response/a/+/stream, stream: true}", "(a -> a)" },
        { "  a: {subscribe: x, publish: slm/gw/request/a}",
          "tasks.a.publish: can be one of the daemon's own" },
        { "  a: {subscribe: x/+, publish: 'slm/line3/{1}'}", "slm/+/request/#" },
        { "  a: {subscribe: x, publish: slm/gw/status}", "slm/+/status" },
        { "  a: {subscribe: +/+/+/alarm, publish: out}", "would also get the daemon's own topics" },
    };
    assert_refusals(cases, COUNT_OF(cases));
    load("  a: {subscribe: p/+/alarm, publish: 'p/{1}/triage'}\n  b: {subscribe: p/+/triage, publish: "
         "'p/{1}/alarm/note'}\n"
         "  c: {subscribe: [slm/gw/response/a/+, slm/+/telemetry], publish: slm/gw/response/plc/fixed}",
         "");
}

static void test_overlapping_filters_become_one(void **state)
{
    (void)state;
    load("  a: {subscribe: [p/+/x/1, p/b/y/2, q/#]}\n  b: {subscribe: [p/a/+/+, q/#]}", "");
    assert_int_equal(config.tasks->n_filters, 2);
    assert_string_equal(config.tasks->filters[0], "p/+/+/+");
    assert_string_equal(config.tasks->filters[1], "q/#");
}

static void test_a_request_gets_its_tasks_chat(void **state)
{
    (void)state;
    start("  a: {system: S, prompt: 'Q {payload}?', max_tokens: 5,\n"
          "      messages: [{role: user, content: u}, {role: assistant, content: a}]}\n"
          "  field: {prompt: '{payload.text}'}\n  fixed: {prompt: Hello}\n  deaf: {prompt: Hello, subscribe: "
          "q}\n"
          "  private: {clients: [hmi]}\n  line: {subscribe: p/+, prompt: '{1}: {payload}', clients: me}",
          "generation.task: a");
    assert_string_equal(chat_of(ask(" plain\r\n")), "S:S|U:u|A:a|U:Q plain?|");
    assert_int_equal(ask("{'task': 'a', 'prompt': 'x'}")->max_tokens, 5);
    assert_int_equal(ask("{'max_tokens': 6, 'task': 'a', 'prompt': 'x'}")->max_tokens, 6);
    assert_string_equal(
        chat_of(ask("{'messages': [{'role': 'system', 'content': 'T'}, {'role': 'user', 'content': '1'},"
                    "{'role': 'assistant', 'content': '2'}, {'role': 'user', 'content': '3'}]}")),
        "S:T|U:u|A:a|U:Q 1?|A:2|U:Q 3?|");
    assert_string_equal(
        chat_of(ask("{'task': 'field', 'prompt': '{\\'text\\': \\'t\\'}', 'system': 'kept'}")),
        "S:kept|U:t|");
    assert_string_equal(chat_of(ask("{'task': 'fixed'}")), "U:Hello|");
    assert_string_equal(chat_of(ask("{'task': 'fixed', 'prompt': 'Bye'}")), "U:Bye|");
    struct request message = { { "unused", 6 }, .subscriber = task_find(config.tasks, "fixed") };
    assert_int_equal(try_prepare(message), 0); /* as slmctl score asks: the same as a call */
    assert_string_equal(chat_of(&out.input), "U:unused|");
    message.subscriber = task_find(config.tasks, "deaf");
    assert_int_equal(try_prepare(message), 0);
    assert_string_equal(chat_of(&out.input), "U:Hello|");
    support_assert_contains(out.warnings.texts[0], "has no {payload}");
    assert_int_equal(try_ask("hmi", "{'task': 'private', 'prompt': 'x'}"), 0);

    static const struct {
        const char *request, *message;
        enum result_code code;
    } faults[] = {
        { "{'task': 'private', 'prompt': 'x'}", "client me is not among", CODE_UNKNOWN_TASK },
        { "{'task': 'b', 'prompt': 'x'}", "there are: a, field, fixed, line", CODE_UNKNOWN_TASK },
        { "{'task': 'a'}", "neither prompt nor messages", CODE_BAD_REQUEST },
        { "{'task': 'field', 'prompt': 'x'}", "takes fields from a JSON payload", CODE_BAD_REQUEST },
        { "{'task': 'line', 'prompt': 'x'}", "needs a topic", CODE_BAD_REQUEST },
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        assert_int_equal(try_ask("me", faults[i].request), -1);
        support_assert_contains(err.text, faults[i].message);
        assert_int_equal(out.refusal, faults[i].code);
    }
}

static void test_a_schema_changes_the_defaults(void **state)
{
    (void)state;
    start(
        "  cold: {schema: {type: boolean}}\n  warm: {schema: {type: boolean}, temperature: 0.5}\n  text: {}",
        "generation: {temperature: 1, stop: END}");
    assert_true(ask("x")->sampling.temperature == 1 && out.input.n_stops == 1 && !out.input.schema);
    assert_true(ask("{'prompt': 'x', 'task': 'cold'}")->sampling.temperature == 0 && out.input.n_stops == 0);
    assert_true(ask("{'prompt': 'x', 'task': 'warm'}")->sampling.temperature == 0.5f);
    assert_true(ask("{'prompt': 'x', 'schema': {}}")->sampling.temperature == 0 && out.input.n_stops == 0);
    assert_true(ask("{'prompt': 'x', 'schema': {}, 'temperature': 2}")->sampling.temperature == 2);
    assert_int_equal(try_ask("me", "{'prompt': 'x', 'schema': {}, 'stop': 'y'}"), -1);
    support_assert_contains(err.text, "stop cannot be used with a schema");
    assert_true(ask("{'prompt': 'x', 'task': 'text'}")->sampling.temperature == 0);
    assert_string_equal(ask("{'prompt': 'x', 'response_format': {'type': 'json_object'}}")->schema,
                        "{\"type\":\"object\"}");
    assert_string_equal(ask("{'prompt': 'x', 'task': 'text', 'response_format': {'type': 'json_schema', "
                            "'json_schema': {'name': 'n', 'schema': {'const': 1}}}}")
                            ->schema,
                        "{\"const\":1}");
}

static void test_a_caller_cannot_lift_the_limits_of_a_task(void **state)
{
    (void)state;
    static const char *const replacements[] = { "'schema': {}", "'response_format': {'type': 'text'}",
                                                "'tools': [{'name': 'g'}]" };
    start("  s: {schema: {type: boolean}}\n  t: {tools: [{name: f}]}", "");
    for (size_t i = 0; i < COUNT_OF(replacements); i++) {
        assert_int_equal(try_ask("me", support_format("{'prompt': 'x', 'task': 's', %s}", replacements[i])),
                         -1);
        support_assert_contains(err.text, "task s has its own schema");
    }
    assert_int_equal(try_ask("me", "{'prompt': 'x', 'task': 't', 'tools': [{'name': 'g'}]}"), -1);
    assert_int_equal(try_ask("me", "{'prompt': 'x', 'task': 't', 'tools': []}"), -1);
    assert_int_equal(try_ask("me", "{'prompt': 'x', 'task': 't', 'schema': {}}"), -1);
    support_assert_contains(err.text, "task t has its own tools");
    assert_non_null(ask("{'prompt': 'x', 'task': 's', 'schema': {'type': 'boolean'}}")->schema);
}

static void test_a_task_that_cannot_work_is_found_before_loading(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        { support_format("  a: {system: %s}", rig_repeat("word ", 9000)), ":2: tasks.a: the prompt has" },
        { "  a:\n    messages: [{role: me, content: x}]", ":3: tasks.a.messages: messages[0]: role must be" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(try_start(cases[i][0], ""), -1);
        assert_int_equal(err.code, ERR_SETTING);
        support_assert_contains(err.text, cases[i][1]);
    }
    assert_int_equal(try_start("  a:\n    documents: none.db", ""), -1);
    assert_int_equal(err.code, ERR_IO);
    support_assert_contains(err.text, ":3: tasks.a.documents: ");
}

/* This is the way of slmctl score, which has no broker and no input_read before it. */
static int try_case(const char *payload)
{
    return try_prepare(
        (struct request){ .payload = slice_of(double_quotes(payload)), .subscriber = config.tasks->tasks });
}

static void test_a_case_is_read_as_a_message_is(void **state)
{
    (void)state;
    start("  a: {subscribe: p, each: payload.M, when: {item.on: true}, prompt: '{payload.site} {item.t}'}",
          "");
    assert_int_equal(try_case("\xef\xbb\xbf{'site': '\\u041c', 'M': [{'t': nan}, {'on': true, 't': 1.50}]}"),
                     0);
    assert_string_equal(chat_of(&out.input), "U:\xd0\x9c 1.50|");
    assert_int_equal(try_case("{'M': [{'on': false}]}"), -1);
    support_assert_contains(err.text, "filtered out");
    assert_int_equal(try_case("{'M': [{'on': true}, {'on': true}]}"), -1);
    support_assert_contains(err.text, "holds 2 jobs");
}

static void test_a_tool_result_loses_its_escapes(void **state)
{
    (void)state;
    start("  a: {}", "");
    support_assert_contains(
        chat_of(ask("{'tools': [{'name': 'f'}], 'messages': [{'role': 'user', 'content': 'x'}, "
                    "{'role': 'assistant', 'tool_calls': [{'name': 'f', 'arguments': {}}]}, "
                    "{'role': 'tool', 'content': '{\\'site\\': \\'\\\\u041c\\'}'}]}")),
        "T:{\"site\": \"\xd0\x9c\"}|");
}

int main(void)
{
    json_pool_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_model_is_told_how_to_write_dates),
        cmocka_unit_test(test_tasks_build_on_generation_wherever_that_stands),
        cmocka_unit_test(test_yaml_becomes_json_with_its_types_and_order),
        cmocka_unit_test(test_unquoted_text_stays_text_where_only_text_fits),
        cmocka_unit_test(test_topics_may_hold_spaces_and_commas),
        cmocka_unit_test(test_a_task_that_subscribes_is_only_for_its_clients),
        cmocka_unit_test(test_mistakes_name_line_and_key),
        cmocka_unit_test(test_a_case_is_read_as_a_message_is),
        cmocka_unit_test(test_a_tool_result_loses_its_escapes),
        cmocka_unit_test(test_output_that_feeds_the_input_is_refused),
        cmocka_unit_test(test_overlapping_filters_become_one),
        cmocka_unit_test(test_a_request_gets_its_tasks_chat),
        cmocka_unit_test(test_a_schema_changes_the_defaults),
        cmocka_unit_test(test_a_caller_cannot_lift_the_limits_of_a_task),
        cmocka_unit_test(test_a_task_that_cannot_work_is_found_before_loading),
    };
    return cmocka_run_group_tests(tests, NULL, release);
}
