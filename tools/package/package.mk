# The Debian package, and its tests.
HOST_ARCH = $(shell dpkg --print-architecture)
ARCH = $(HOST_ARCH)
VERSION = $(shell sed -n 's/^\#define SLM_VERSION "\(.*\)"/\1/p' engine/engine.h)
deb_file = $(BUILD)/slmd_$(VERSION)_$(1).deb
# A package has objects of its own, with Debian's flags and all its hardening.
deb_build = $(BUILD)/package/$(1)
deb_flags = $(shell DEB_HOST_ARCH=$(1) DEB_BUILD_MAINT_OPTIONS=hardening=+all dpkg-buildflags --get $(2))
deb_variables = BUILD=$(call deb_build,$(1)) NATIVE_BUILD=$(call deb_build,$(HOST_ARCH)) \
    CFLAGS='$(filter-out -g,$(call deb_flags,$(1),CFLAGS))' \
    CPPFLAGS='$(call deb_flags,$(1),CPPFLAGS) $(2)' LDFLAGS='$(call deb_flags,$(1),LDFLAGS) $(3)'
# Installs into the tree that deb.sh packs. Usage: $(call deb_stage,ARCH,VARIABLES)
deb_stage = rm -rf $(call deb_build,$(1))/source && $(MAKE) $(2) install PREFIX=/usr SYSCONFDIR=/etc \
    UNITDIR=/unit ZSHDIR=/usr/share/zsh/vendor-completions DESTDIR=$(call deb_build,$(1))/source/staged

deb:
	@case "$(ARCH) on $(HOST_ARCH)" in "amd64 on amd64" | "arm64 on arm64" | "arm64 on amd64") ;; \
	    *) echo "Cannot build for $(ARCH) on $(HOST_ARCH). ARCH is this machine's, amd64 or arm64, or arm64 on amd64." >&2; \
	    exit 2 ;; esac
	@tools/scripts/packages.sh $(if $(filter $(HOST_ARCH),$(ARCH)),deb,deb-cross)
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) $(if $(filter $(HOST_ARCH),$(ARCH)),deb-native,deb-cross)

deb-programs:
	@$(MAKE) $(call deb_variables,$(HOST_ARCH)) all

deb-native: deb-programs
	@+$(call deb_stage,$(HOST_ARCH),$(call deb_variables,$(HOST_ARCH)))
	@tools/package/deb.sh $(call deb_build,$(HOST_ARCH))/source $(VERSION) $(HOST_ARCH) $(call deb_file,$(HOST_ARCH))

deb-cross: deb-programs
	@tests/cross/sysroot.sh $(ARM64_ROOT)
	@+$(call deb_stage,arm64,$(ARM64_TOOLS) $(call deb_variables,arm64,$(ARM64_CPPFLAGS),$(ARM64_LDFLAGS)))
	@tools/package/deb.sh $(call deb_build,arm64)/source $(VERSION) arm64 $(call deb_file,arm64) $(ARM64_ROOT)

# The kernels take most of a build's time. With REUSE_KERNELS=1 they come, unhardened, from `make test-cross`.
reuse_kernels = mkdir -p $(call deb_build,$(1))/obj/engine/kernels && \
    cp -a $(2) $(call deb_build,$(1))/obj/engine/kernels

test-package:
	@tools/scripts/packages.sh package
	@$(if $(REUSE_KERNELS),$(call reuse_kernels,amd64,$(BUILD)/obj/engine/kernels/x86))
	@$(if $(REUSE_KERNELS),$(call reuse_kernels,arm64,$(BUILD)/arm64/obj/engine/kernels/arm))
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) deb-native deb-cross
	@tests/package/run.sh $(call deb_file,amd64) $(call deb_file,arm64) $(ARM64_ROOT) $(call deb_build,amd64)

test-systemd:
	@tools/scripts/packages.sh systemd
	@echo "Building"
	@$(MAKE) $(SUBMAKE_FLAGS) deb-native
	@tests/systemd/run.sh $(call deb_file,amd64) $(call deb_build,amd64)/slmctl $(BUILD)/systemd.log

.PHONY: deb deb-programs deb-native deb-cross test-package test-systemd
