# Builds slmd and slmctl into $(BUILD).
BUILD ?= build
CFLAGS ?= -O2 -g
WARNINGS = -Wall -Wextra -Werror -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
# Contraction is off so that the source alone decides how a float sum is rounded.
ALL_CFLAGS = -std=c11 -fopenmp -ffp-contract=off -fno-math-errno $(WARNINGS) $(CFLAGS)
ALL_CPPFLAGS = -D_GNU_SOURCE -Iengine -I. $(CPPFLAGS)
ENGINE_LIBS = -lpcre2-8 -lutf8proc -ljansson -lm
DAEMON_LIBS = -lpaho-mqtt3as -lyaml -lcrypto $(ENGINE_LIBS)
SLMCTL_LIBS = -lcurl $(DAEMON_LIBS)
LINK = $(CC) $(ALL_CFLAGS) -Wl,--as-needed $(LDFLAGS) -o $@ $^

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

all: $(BUILD)/slmd $(BUILD)/slmctl

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(ISA_FLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/libengine.a: $(call objects,$(call sources,engine))
$(BUILD)/libdaemon.a: $(call objects,$(filter-out daemon/main.c,$(call sources,daemon)))
$(BUILD)/libslmctl.a: $(call objects,$(filter-out tools/slmctl/main.c,$(call sources,tools/slmctl)))
$(BUILD)/libsupport.a: $(call objects,$(call sources,tests/support))
$(BUILD)/%.a:
	@mkdir -p $(@D)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/slmd: $(call objects,daemon/main.c) $(BUILD)/libdaemon.a $(BUILD)/libengine.a
	$(LINK) $(DAEMON_LIBS)

$(BUILD)/slmctl: $(call objects,$(call sources,tools/slmctl)) $(BUILD)/libdaemon.a $(BUILD)/libengine.a
	$(LINK) $(SLMCTL_LIBS)

$(BUILD)/synth: $(call objects,$(call sources,tools/synth) tools/slmctl/convert/mix.c) $(BUILD)/libengine.a
	$(LINK) $(ENGINE_LIBS)

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(addprefix $(BUILD)/lib,support.a slmctl.a daemon.a engine.a)
	@mkdir -p $(@D)
	$(LINK) -lcmocka $(SLMCTL_LIBS)

clean:
	rm -rf $(BUILD)

.PHONY: all clean
.SECONDARY:
include engine/kernels/flags.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
