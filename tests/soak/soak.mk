# `make soak` and `make tsan`: the daemon under load and faults, for long, and under ThreadSanitizer.
SOAK_REQUESTS ?= 100000
SOAK = $(BUILD)/tests/soak/soak
TSAN = -O1 -g -fsanitize=thread
TSAN_SOURCES = $(filter-out $(LEVEL_SOURCES),$(call sources,daemon engine))
TSAN_TESTS = $(SOAK) $(addprefix $(BUILD)/tests/e2e/test_,daemon_queue daemon_reload daemon_rollout daemon_watchdog broker_outages \
    task_backlog task_order)

$(BUILD)/obj/tsan/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(TSAN) -MMD -MP -c -o $@ $<

# Only the daemon is instrumented, and of that not the SIMD kernels, which would take minutes to compile.
$(BUILD)/tsan/slmd: $(call objects,$(addprefix tsan/,$(TSAN_SOURCES)) $(LEVEL_SOURCES)) | $(BUILD)/slmctl
	@mkdir -p $(@D)
	$(LINK) $(TSAN) $(DAEMON_LIBS)
	ln -sf ../slmctl ../faulty_disk.so $(@D)

soak:
	@tools/scripts/packages.sh test
	@$(MAKE) $(SUBMAKE_FLAGS) all $(SOAK)
	SOAK_REQUESTS=$(SOAK_REQUESTS) $(SOAK)

tsan:
	@tools/scripts/packages.sh test
	@$(MAKE) $(SUBMAKE_FLAGS) $(BUILD)/tsan/slmd $(TSAN_TESTS)
	@SLMD_TEST_LAUNCHERS=$(abspath $(BUILD)/tsan) SOAK_REQUESTS=2000 TSAN_OPTIONS=halt_on_error=1 \
	    $(SANITIZED_RUN) tools/scripts/run-tests.sh $(TSAN_TESTS)

test-programs: $(SOAK)

.PHONY: soak tsan
