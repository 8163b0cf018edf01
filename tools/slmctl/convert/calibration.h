/* Calibration: a model reads a text, and the second moments of each matrix's inputs are summed. They tell the
 * quantizer which errors change a matrix's output, and which cancel. */
#ifndef SLMCTL_CONVERT_CALIBRATION_H
#define SLMCTL_CONVERT_CALIBRATION_H

#include "base/error.h"
#include "tools/slmctl/convert/moments.h"

/* A made-up mix of prose, alarms, JSON, code and languages. */
extern const char calibration_default_text[];

/* A user's text, checked and with plain line ends. NULL after a failure; else the caller frees it. */
char *calibration_read_text(const char *path, struct error *err);

struct calibration_run;

/* Runs the GGUF file, which may be rewritten afterwards. *out is to be freed after a failure too. */
int calibration_run(struct calibration_run **out, const char *model_path, const char *text, bool quiet,
                    struct error *err);
void calibration_free(struct calibration_run *run);
/* By a tensor's place in the file. NULL if it multiplies nothing or is not quantized, or `run` is NULL. */
const struct moments *calibration_moments(const struct calibration_run *run, size_t tensor_index);
/* Those with which the model ran. */
const struct kernels *calibration_kernels(const struct calibration_run *run);

#endif
