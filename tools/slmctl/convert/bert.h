/* Converting a BERT-style encoder or cross-encoder, whose keys, tensors and vocabulary are its own. */
#ifndef SLMCTL_CONVERT_BERT_H
#define SLMCTL_CONVERT_BERT_H

#include "tools/slmctl/convert/tensors.h"

/* The files in which sentence-transformers says how to use a model. None is required. */
#define BERT_MODULES "modules.json"
#define BERT_SETTINGS "sentence_bert_config.json"
#define BERT_POOLING "1_Pooling/config.json"

bool bert_is_checkpoint(const struct checkpoint *checkpoint);
/* Checks all but the weights. */
int bert_check(const struct checkpoint *checkpoint, struct error *err);
/* Writes all that follows the general keys. `progress` is as for tensors_write. */
int bert_convert(struct checkpoint *checkpoint, const struct mix *mix, struct gguf_writer *writer,
                 const char *progress, struct error *err);

#endif
