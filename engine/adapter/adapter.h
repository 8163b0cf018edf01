/* An adapter: what has been learned about one task. The classifier answers where it is sure enough, and the
 * model otherwise, with LoRA's pairs if there are any.
 *
 * The file is GGUF, as llama.cpp's LoRA files are, and has their keys and tensors. One of `slmctl train` adds
 * the keys below, and may have no tensors. Every later release reads version 1. */
#ifndef SLM_ADAPTER_ADAPTER_H
#define SLM_ADAPTER_ADAPTER_H

#include "adapter/classifier.h"
#include "model/lora.h"

#define ADAPTER_VERSION 1

#define ADAPTER_KEY_VERSION "slmd.adapter.version"
#define ADAPTER_KEY_TASK "slmd.adapter.task"
#define ADAPTER_KEY_KIND "slmd.adapter.answer_kind"
#define ADAPTER_KEY_MODEL "slmd.adapter.model" /* its name, for people */
#define ADAPTER_KEY_MODEL_DIGEST "slmd.adapter.model_digest"
#define ADAPTER_KEY_CALIBRATION "slmd.adapter.calibration" /* the model's, and then the classifier's */
/* These are absent without a classifier. Each holds the member of that name. */
#define ADAPTER_KEY_THRESHOLD "slmd.classifier.threshold"
#define ADAPTER_KEY_SHAPES "slmd.classifier.shapes"
#define ADAPTER_KEY_KEYS "slmd.classifier.keys"
#define ADAPTER_KEY_IDF "slmd.classifier.idf"
#define ADAPTER_KEY_WEIGHTS "slmd.classifier.weights"
#define ADAPTER_KEY_SPAN_WORDS "slmd.spans.max_words"
#define ADAPTER_KEY_SPAN_FLAGS "slmd.spans.flags"
#define ADAPTER_KEY_SPAN_WEIGHTS "slmd.spans.weights"
#define ADAPTER_KEY_SPAN_LEXICON "slmd.spans.lexicon"

enum answer_kind { ANSWER_JSON, ANSWER_CALLS, ANSWER_TEXT };

/* A line from the log-odds of a probability to those of being right. */
struct calibration {
    float slope, intercept;
};

#define CALIBRATION_NONE ((struct calibration){ 1, 0 })

/* Of a probability that is held a little off 0 and 1. */
double log_odds(double probability);
double calibration_apply(struct calibration calibration, double probability);

struct engine_adapter {
    struct arena arena; /* holds all of it */
    uint64_t digest;
    struct lora lora;
    bool replaces_prompt; /* LoRA was trained without the system message, the examples and the tools */
    struct calibration model_calibration, classifier_calibration;
    enum answer_kind kind;        /* of the classifier's answers */
    float threshold;              /* the least probability, uncalibrated, with which it answers */
    struct classifier classifier; /* has no shapes if there is none */
};

/* As engine_adapter_open. */
int adapter_open(struct engine_adapter **out, const struct model *model, const char *path, const char *task,
                 struct error *err);
/* Tells models apart by their last norm's weights, which quantization leaves alone and tuning changes. */
int adapter_digest_model(const struct model *model, uint32_t *digest, struct error *err);

#endif
