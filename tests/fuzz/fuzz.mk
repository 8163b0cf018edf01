# The libFuzzer targets, built with clang in $(BUILD)/fuzz. Each one's file says what it checks.
# `build/fuzz/fuzz_NAME FILE` repeats a failure.
FUZZ = $(BUILD)/fuzz
FUZZ_CC ?= clang
FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(sort $(wildcard tests/fuzz/fuzz_*.c)))
FUZZ_CORPUS ?= $(FUZZ)/corpus
FUZZ_SECONDS ?=
# The stack's depth changes with its random address, and so must not guide a seeded run.
FUZZ_FLAGS = -std=c11 -ffp-contract=off -O1 -gline-tables-only -fno-omit-frame-pointer \
    -fsanitize=address,undefined,float-cast-overflow,fuzzer-no-link -fno-sanitize-recover=all \
    -fno-sanitize-coverage=stack-depth

# What reads input is compiled again, with the checks. The rest, such as the kernels, comes from the usual libraries.
FUZZ_UNCHECKED = engine/kernels/% engine/quant/encode.c engine/quant/fit.c engine/format/gguf_writer.c \
    engine/model/forward.c $(filter-out %/plan.c %/error.c %/utf8.c %/json_text.c %/spelling.c,$(wildcard engine/base/*.c))
FUZZ_CHECKED = $(filter-out $(FUZZ_UNCHECKED),$(call sources,engine)) \
    $(call sources,daemon/config daemon/request) \
    $(wildcard $(patsubst %,daemon/%.c,mqtt/url mqtt/topic mqtt/packet util/json_pool util/units))
fuzz_objects = $(patsubst %.c,$(FUZZ)/obj/%.o,$(1))

$(FUZZ)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(ALL_CPPFLAGS) $(FUZZ_FLAGS) -MMD -MP -c -o $@ $<

# Not position-independent: ASan before clang 17 fails at random where the kernel randomizes 32 bits of addresses.
$(FUZZ)/fuzz_%: $(call fuzz_objects,$(addprefix tests/fuzz/,fuzz_%.c harness.c checked_arena.c json_mutator.c)) \
    $(call fuzz_objects,$(FUZZ_CHECKED) tests/support/validator.c) $(DAEMON_ARCHIVES)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -no-pie -Wl,--as-needed -o $@ $^ -lcmocka $(DAEMON_LIBS) -lgomp

FUZZ_READERS = $(filter-out %/poppler.c %/update.c %/vectors.c %/manual.c,$(call sources,tools/slmctl/index))
# An empty array of theirs is NULL, and ends at NULL + 0.
$(call fuzz_objects,$(FUZZ_READERS)): FUZZ_FLAGS += -fno-sanitize=pointer-overflow
$(FUZZ)/fuzz_manual: $(call fuzz_objects,tests/fuzz/fuzz_manual.c tests/fuzz/harness.c $(FUZZ_READERS)) \
    $(call fuzz_objects,daemon/search/grounding.c) $(BUILD)/libslmctl.a $(COMMON_ARCHIVES)
	$(FUZZ_CC) $(FUZZ_FLAGS) -fsanitize=fuzzer -no-pie -Wl,--as-needed -o $@ $^ $(SLMCTL_LIBS) -lgomp

$(FUZZ)/seeds.made: tests/fuzz/seeds.py $(BUILD)/slmctl $(wildcard tests/recorded/* conf/*.yaml conf/*/*.yaml)
	tests/fuzz/seeds.py $(BUILD)/slmctl $(FUZZ)
	@touch $@

fuzz-run-%: $(FUZZ)/fuzz_% $(FUZZ)/seeds.made
	@tests/fuzz/run.sh $(FUZZ) $* $(if $(FUZZ_SECONDS),$(FUZZ_SECONDS) $(FUZZ_CORPUS))

fuzz:
	@tools/scripts/packages.sh fuzz
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) --keep-going $(FUZZ_TARGETS:%=fuzz-run-%)

.PHONY: fuzz
-include $(shell find $(FUZZ)/obj -name '*.d' 2>/dev/null)
