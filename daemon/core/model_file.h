/* The mapped model file: its SHA-256, and whether it has changed. Renaming another file into its place is
 * harmless, but copying one over it would change the weights under the engine, or take them away. One thread
 * at a time uses it. */
#ifndef SLMD_CORE_MODEL_FILE_H
#define SLMD_CORE_MODEL_FILE_H

#include "daemon/config/config.h"

struct model_file;

/* Refuses a file that is still being written, with the configuration's file, line and key. Call
 * model_file_close whatever the outcome. */
int model_file_open(struct model_file **out, const struct config *config, struct error *err);
void model_file_close(struct model_file *file);
/* Opens this very file, whatever has become of its name. */
const char *model_file_path(const struct model_file *file);
/* Whatever was computed from the file before this passes, was computed from the content that it was opened
 * with. */
int model_file_check(struct model_file *file, struct error *err);
bool model_file_is_at(const struct model_file *file, const char *path);
/* Both, after the path has been opened once more. */
int model_file_confirm(struct model_file *file, const char *path, struct error *err);

/* Of its size and of samples from all over it: quick, and another for any other tuning or quantization. */
uint64_t model_file_digest(const struct model_file *file);
/* A thread that yields to all others reads the file once, and then signals the descriptor. */
void model_file_start_hash(struct model_file *file, int wake_fd);
/* In hexadecimal; empty until a check has passed after that. */
const char *model_file_sha256(const struct model_file *file);
/* Touching a lost page raises SIGBUS. From now on it reads as zeros instead, and fails every later check. */
void model_file_catch_faults(void);

#endif
