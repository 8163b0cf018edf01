# The tests: `make test` for every change, and `make test-all` for all that takes too long for that.
programs = $(patsubst %.c,$(BUILD)/%,$(sort $(wildcard $(1))))
SLOW_TESTS = $(call programs,tests/slow/test_*.c)
TESTS = $(filter-out $(SLOW_TESTS),$(call programs,tests/*/test_*.c))
# These start first, so that none of them is left running alone at the end.
LONGEST = %/test_daemon_memory %/test_ask %/test_top %/test_examples %/test_families
run_tests = tools/scripts/run-tests.sh $(filter $(LONGEST),$(1)) $(filter-out $(LONGEST),$(1))

$(BUILD)/libsupport.a: $(call objects,$(call sources,tests/support))
TEST_ARCHIVES = $(BUILD)/libsupport.a $(BUILD)/libslmctl.a $(DAEMON_ARCHIVES)

$(BUILD)/tests/%: $(BUILD)/obj/tests/%.o $(TEST_ARCHIVES)
	@mkdir -p $(@D)
	$(LINK) -lcmocka $(SLMCTL_LIBS)

# Loaded into slmd by the tests of the backlog, which a sanitizer's flags would not suit.
PRELOADS = $(BUILD)/faulty_disk.so $(BUILD)/poison.so
$(PRELOADS): $(BUILD)/%.so: tests/e2e/%.c
	$(CC) -std=c11 -D_GNU_SOURCE -O2 -Wall -Wextra $(WERROR) -shared -fPIC -o $@ $<
$(BUILD)/libsupport.a: | $(PRELOADS)

test-programs: all $(PRELOADS) $(BUILD)/synth $(TESTS) $(SLOW_TESTS)

venv: .venv/requirements.txt
.venv/requirements.txt: tests/requirements.txt
	python3 -m venv --clear .venv
	.venv/bin/pip install --quiet --disable-pip-version-check --retries 2 --requirement $<
	cp $< $@

downloads:
	@tools/scripts/packages.sh test
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) $(BUILD)/slmctl
	@$(MAKE) $(SUBMAKE_FLAGS) venv || test -z "$$SLMD_REQUIRE_DOWNLOADS"
	@tools/scripts/downloads.sh $(BUILD)/slmctl

test: downloads
	@$(MAKE) $(SUBMAKE_FLAGS) test-programs
	@$(call run_tests,$(TESTS))

test-slow: downloads
	@tools/scripts/downloads.sh $(BUILD)/slmctl slow
	@$(MAKE) $(SUBMAKE_FLAGS) test-programs
	@$(call run_tests,$(SLOW_TESTS))

# Not in test-all, since it alone needs Node.js and npm's registry.
test-node-red: downloads all $(BUILD)/tests/slow/node_red
	npm install --silent --prefix build/node-red node-red@4
	@$(call run_tests,$(BUILD)/tests/slow/node_red)

SANITIZE = -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
# gcc 12's sanitizers fail at random where the kernel randomizes 32 bits of addresses.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
# Tests that measure memory skip, since a sanitizer has memory of its own; the usual build runs them.
# And fewer run at once, since they compute more and wait less.
SANITIZED_RUN = TEST_NO_SKIPS= TEST_JOBS=$${TEST_JOBS:-$$((2 * $$(nproc)))} $(FIXED_ADDRESSES)
# CI sanitizes the daemon and the parsers, without the tests that compute for long on real weights.
COMPUTING = %/test_budget %/test_calibration %/test_convert %/test_same_logits %/test_serving %/test_daemon_same_text
QUICK_SANITIZED = $(filter-out $(COMPUTING),$(call programs,tests/unit/test_*.c \
    $(patsubst %,tests/e2e/test_%*.c,broker daemon task)))

sanitize: SANITIZED = $(TESTS) $(SLOW_TESTS)
sanitize-quick: SANITIZED = $(QUICK_SANITIZED)
sanitized = $(SANITIZED:$(BUILD)/%=$(BUILD)/asan/%)
sanitize sanitize-quick: downloads
	@$(MAKE) $(SUBMAKE_FLAGS) BUILD=$(BUILD)/asan LEVEL_BUILD=$(BUILD) CFLAGS='$(SANITIZE)' \
	    all $(BUILD)/asan/synth $(sanitized)
	@$(SANITIZED_RUN) $(call run_tests,$(sanitized))

ALL_CHECKS = lint test test-slow sanitize tsan fuzz soak test-cross test-package
test-all:
	@tools/scripts/packages.sh all
	@failed=; for check in $(ALL_CHECKS); do \
	    echo "== make $$check"; \
	    SLMD_REQUIRE_DOWNLOADS=1 TEST_NO_SKIPS=1 $(MAKE) --no-print-directory $$check \
	        WERROR=-Werror REUSE_KERNELS=1 TIDY_NODES=225000 || failed="$$failed $$check"; \
	done; \
	test -z "$$failed" || { echo "Failed:$$failed"; exit 1; }; echo "Passed: $(ALL_CHECKS)"

.PHONY: test-programs venv downloads test test-slow test-node-red sanitize sanitize-quick test-all
