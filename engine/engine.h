/* The engine's public interface: open a model inside a memory limit, submit requests, step until they end.
 * The engine never prints or exits. One thread at a time uses an engine, and one more may prepare requests
 * meanwhile; the engine brings its own threads for the maths. */
#ifndef SLM_ENGINE_H
#define SLM_ENGINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/message.h"
#include "base/plan.h"
#include "sample/sampling.h"
#include "schema/confidence.h"

#define SLM_VERSION "0.1.0"

#define ENGINE_MAX_PARALLEL 32
#define ENGINE_MAX_THREADS 256
#define ENGINE_MAX_CONTEXT (1u << 24)
#define ENGINE_MAX_STOPS 16
#define ENGINE_MAX_STOP_BYTES 256
#define ENGINE_HEAP_BYTES (2 << 20) /* that a loaded engine may take from malloc for a while; in its plan */

/* How the cache holds keys and values. Q8_0 takes 17/32 of the memory, and moves the logits a little. */
enum engine_kv_type { KV_TYPE_F16, KV_TYPE_Q8_0 };

/* Zero means the default, in every field but model_path. */
struct engine_options {
    const char *model_path;
    const char *chat_format; /* NULL: recognise the file's template */
    bool raw_only;           /* no chat will be submitted, so no format is needed */
    uint32_t context;        /* tokens per request; 0: the most that fits, from 512 to 4096 */
    enum engine_kv_type kv_type;
    uint32_t n_threads;      /* 0: physical cores, within the affinity mask and the cgroup's quota */
    uint32_t n_parallel;     /* requests that run together; 0: one */
    size_t max_text_bytes;   /* all the text of one request; 0: 256 KiB */
    uint64_t limit_bytes;    /* peak resident set; 0: engine_machine_limit() */
    bool lock;               /* keep the weights from being paged out */
    const struct plan *host; /* what the rest of the process needs; NULL: a small program's share */
};

struct engine_info {
    const char *model_name, *family, *quantization, *cpu;
    const char *chat_format; /* NULL with raw_only */
    uint64_t model_bytes;
    uint32_t n_threads, n_parallel, context, kv_pool_tokens;
    bool can_think;
    struct engine_sampling sampling; /* the default: what the file recommends, over built-in values */
    struct engine_sampling thinking_sampling; /* the same, for a request that thinks */
    struct plan plan;                         /* the host's items and the engine's */
    uint64_t limit_bytes;
    uint64_t min_limit_bytes; /* the smallest limit that these options accept, in whole MiB */
};

struct engine_prepared;
struct engine_adapter;

/* Everything is copied by engine_prepare and engine_submit. */
struct engine_request {
    const struct message *messages; /* a last one of the assistant's is continued, without a thought */
    size_t n_messages;
    bool raw; /* complete the one message as it is; only here does marker text become a marker */
    bool think;
    bool speculate;      /* draft from the text so far; changes the speed, never the answer */
    uint32_t max_tokens; /* at least 1; the answer also ends when the context is full */
    const char *const *stops;
    size_t n_stops;
    const char *schema;   /* a JSON Schema that the answer will satisfy, as terminated text; or NULL */
    struct toolset tools; /* zeroed: none. With a schema too, the answer is either calls or that JSON */
    /* A time of the answer to which the prompt gives no zone gets the process's, from TZ or /etc/localtime.
     * If it has no date either, its offset is that at this Unix time; and if this is 0, the answer fails. */
    int64_t now;
    struct engine_sampling sampling;
    void *user; /* handed back in the events of engine_submit */
    /* A cache hit shows in n_cached_tokens and in the timing, so it would tell what others have asked. A
     * request therefore reuses, or waits for, only the prompts of its own owner, and those of other owners as
     * far as its tokens agree with `shared`: a prompt that is no secret, prepared by this engine; or NULL. */
    uint64_t owner;
    const struct engine_prepared *shared;

    const struct engine_adapter *adapter; /* borrowed until the job ends; or NULL */
    bool skips_classifier;                /* the model answers, even where the adapter could without it */
    /* The system message and the examples. A model that has been trained on a task is given neither them nor
     * the tools' descriptions. */
    size_t n_fixed_messages;
    /* NULL, or an answer that is known: the JSON value under a schema, a list of {"name", "arguments"} with
     * tools, and else a string. It is checked and tokenized after a trained model's prompt, and the job gives
     * it without running the model. */
    const struct json_t *answer;
};

enum engine_finish {
    FINISH_NONE,
    FINISH_STOP,
    FINISH_LENGTH,
    FINISH_TOOL_CALLS,
    FINISH_CANCELLED,
    FINISH_FAILED,
    FINISH_OUT_OF_RANGE, /* the model chose a value that the schema or the tool does not allow */
    FINISH_INCOMPLETE    /* the tokens ran out before the JSON value or the call was whole */
};

/* A call of a declared tool, whose arguments satisfy its schema. */
struct engine_call {
    const char *name;
    const char *arguments; /* a JSON object, as terminated text */
};

struct engine_usage {
    uint32_t n_prompt_tokens, n_cached_tokens, n_completion_tokens;
    uint32_t n_drafted_tokens, n_accepted_tokens;
    double prefill_ms; /* from the job's first step to its first token */
    double decode_ms;  /* from its first token to its last */
    /* Parts of decode_ms: the passes that the job was in, and picking its tokens. */
    double forward_ms, sampling_ms;
    double missed_draft_ms; /* the search for drafts, and what the rejected ones added to their passes */
};

/* A job gets an event for every token that it generates, with no text where that is held back. The texts,
 * joined, are the answer: each is valid UTF-8 without NUL, and none holds any part of a matched stop string.
 * An event with `finish` set is the job's last, and releases what was held back. */
struct engine_event {
    void *user;
    const char *text, *thinking; /* valid during the call */
    size_t n_text_bytes, n_thinking_bytes;
    enum engine_finish finish;
    const char *failure;             /* the cause, from FINISH_FAILED on */
    const struct engine_call *calls; /* in the last event; valid during the call */
    size_t n_calls;
    const char *call_fault; /* in the last event: why what began as a call came out as text; or NULL */
    const struct engine_confidence *confidences; /* in the last event; valid during the call */
    size_t n_confidences;
    /* In the last event of an answer under a schema or tools: the chance, from 0 to 1, that the model gives
     * to the whole answer. Otherwise negative. */
    double certainty;
    struct engine_usage usage;
    /* What the token was drawn from, after the repeat penalty; valid during the call. NULL without a draw. */
    const float *logits;
    size_t n_logits;
};

/* Must not call the engine. */
typedef void engine_listener(const struct engine_event *event);

struct engine;
struct engine_job;

/* Reads and checks the file and makes the plan, without touching the weights. ERR_SETTING blames an option;
 * other codes blame the file or the machine. A plan that does not fit is no failure yet. */
int engine_open(struct engine **out, const struct engine_options *options, struct error *err);
void engine_close(struct engine *engine);
const struct engine_info *engine_info(const struct engine *engine);
/* ERR_LIMIT, naming the smallest limit that would work, if the plan does not fit. */
int engine_check_limit(const struct engine *engine, struct error *err);
/* Checks the limit, allocates, makes the weights resident and warms up. Once, before the first submit. */
int engine_load(struct engine *engine, struct error *err);
/* With the option `lock`, lets the weights be paged out, or locks them again as they are used. It reads none,
 * and before engine_load tells whether that may lock them. */
int engine_set_locked(struct engine *engine, bool is_locked, struct error *err);

/* Reads a file of `slmctl train`, or a LoRA file of llama.cpp's, into memory, for this engine alone. Fails if
 * it is for another model or task; `task` may be NULL. The rules of engine_prepare for threads hold. */
int engine_adapter_open(struct engine_adapter **out, const struct engine *engine, const char *path,
                        const char *task, struct error *err);
/* Accepts NULL, and may follow engine_close. */
void engine_adapter_close(struct engine_adapter *adapter);
/* Of the file's content. */
uint64_t engine_adapter_digest(const struct engine_adapter *adapter);
/* The memory that an adapter holds, for the host's plan; and what opening a file would take, or 0 if that
 * cannot be read. */
uint64_t engine_adapter_bytes(const struct engine_adapter *adapter);
uint64_t engine_adapter_file_bytes(const char *path);

/* Checks, tokenizes and compiles a request into one block that borrows nothing, and that only this engine can
 * start. ERR_CONTEXT gives both counts, and an error about the key "answer" tells of a known one that the
 * schema does not allow. It works before engine_load. Once the engine is loaded, one other
 * thread may call it while jobs are started, stepped and cancelled; only jobs with a schema or tools can be
 * held up by it, between two passes, and never while a listener runs. The plan covers one block, finished or
 * in the making: whoever keeps more counts them with engine_prepared_bytes. */
int engine_prepare(struct engine *engine, const struct engine_request *request, struct engine_prepared **out,
                   struct error *err);
/* Accepts NULL, and may follow engine_close. */
void engine_prepared_free(struct engine_prepared *prepared);
size_t engine_prepared_bytes(const struct engine_prepared *prepared);
/* The prompt, and the bytes that each of its tokens stands for. */
const int32_t *engine_prepared_ids(const struct engine_prepared *prepared, size_t *n_ids);
const char *engine_token_text(const struct engine *engine, int32_t id, size_t *n_bytes);
/* Admits a request, reserving all that it needs to finish, and copies it. ERR_BUSY, the only failure: try
 * again after a job has had its first or its last event. The job, which may be NULL if not wanted, is valid
 * until its last event. */
int engine_start(struct engine *engine, const struct engine_prepared *prepared, engine_listener *listener,
                 void *user, struct engine_job **job, struct error *err);
/* Starts a job without events, which only leaves the request's prompt in the prefix cache: step until it has
 * ended. Later prompts hit as far as they agree with it, so its last message is the fixed start of theirs, or
 * any one character. With no owner, the prompt is stored as one that others will name as `shared`. */
int engine_start_warm(struct engine *engine, const struct engine_prepared *prepared, struct error *err);

/* engine_prepare alone, and followed by engine_start or engine_start_warm, for a request that is used once.
 */
int engine_validate(struct engine *engine, const struct engine_request *request, struct error *err);
int engine_submit(struct engine *engine, const struct engine_request *request, engine_listener *listener,
                  struct engine_job **job, struct error *err);
int engine_warm(struct engine *engine, const struct engine_request *request, struct error *err);

/* One forward pass: tokens for each decoding job, and a chunk of the waiting prompts. Listeners are called
 * from here. Returns the number of jobs still running. */
size_t engine_step(struct engine *engine);
/* Ends the job now: its listener gets FINISH_CANCELLED before this returns. */
void engine_cancel(struct engine *engine, struct engine_job *job);
/* Of the pages that running jobs hold. Those that only the prefix cache keeps count as free. */
uint64_t engine_kv_used_bytes(const struct engine *engine);

/* ERR_INVALID if no model could be given this schema, naming the keyword or the limit. Any thread may call it
 * that lets Jansson use malloc. Whether max_tokens is enough depends on the model: engine_validate tells. */
int engine_check_schema(const char *schema, struct error *err);
/* The same, but keeps the schema, to check values against. Any thread may use it. Call free() on it whatever
 * the outcome. */
struct schema;
int engine_compile_schema(const char *schema, struct schema **compiled, size_t *n_bytes, struct error *err);
/* Takes well-formed JSON without blanks around it. ERR_INVALID says where it breaks the schema. ERR_LIMIT: no
 * verdict. */
int engine_validate_json(const struct schema *schema, const char *json, size_t n_bytes, struct error *err);
/* The most that it takes from malloc, which is not in the engine's plan. */
size_t engine_validate_json_bytes(const struct schema *schema, size_t n_bytes);
/* JSON Schema ignores a keyword that it does not know, so a misspelt one would lift a bound in silence. This
 * visits each in a schema, which may be NULL or malformed. */
void engine_visit_unknown_keywords(const struct json_t *schema,
                                   void (*visit)(void *context, const char *keyword), void *context);
/* The chat formats by index; NULL past the last. */
const char *engine_chat_format_name(size_t index);
/* The cgroup's memory limit, else 85% of all RAM. */
uint64_t engine_machine_limit(void);
/* The cgroup's alone, its ancestors' included; UINT64_MAX or near it if there is none. */
uint64_t engine_cgroup_limit(void);
/* This process's resident set, now and at its peak. Any thread may call it. */
void engine_read_rss(uint64_t *rss_bytes, uint64_t *peak_rss_bytes);

#endif
