/* Opening the configured model, for the daemon and for whatever must behave as it does. */
#ifndef SLMD_SETUP_H
#define SLMD_SETUP_H

#include "daemon/bounds.h"

/* The error starts with the key to blame, for config_locate. */
int setup_open_engine(struct engine **engine, const struct config *config, const struct bounds *bounds,
                      struct error *err);

#endif
