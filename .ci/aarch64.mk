# `make test-aarch64`: the kernels are cross-built for 64-bit Arm, and tested under emulation.
# It needs Debian, and: apt install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user \
#     mmdebstrap python3-venv
ARM := build/aarch64
ARM_ROOT := $(CURDIR)/$(ARM)/root
ARM_PIP := $(ARM)/tools/bin/python -m pip --quiet
# Wheels for Arm, whose C library may be as new as that of Debian 12.
ARM_INSTALL := $(ARM_PIP) install --only-binary :all: --platform linux_aarch64 \
	--platform manylinux2014_aarch64 $(foreach minor,$(shell seq 17 36),--platform manylinux_2_$(minor)_aarch64)

.PHONY: test-aarch64
test-aarch64: $(ARM)/python $(ARM)/kernels/installed $(ARM)/packages/installed
	$(ARM)/python -m pytest -m "kernels and not sweep" $(ARGS)

# Debian's Python for Arm, unpacked without running any of it.
$(ARM)/root/unpacked:
	rm -rf $(@D) && mkdir -p $(ARM)
	. /etc/os-release && mmdebstrap --quiet --mode=chrootless --variant=extract \
		--architectures=arm64 --include=python3,libpython3-dev,libstdc++6 $$VERSION_CODENAME $(@D)
	touch $@

# The script gives its own name as sys.executable, so that the tests' child processes are emulated.
$(ARM)/python: $(ARM)/root/unpacked
	printf '%s\n' '#!/bin/sh' \
		'export PYTHONHOME="$(ARM_ROOT)/usr" PYTHONNOUSERSITE=1' \
		'export PYTHONPATH="$(CURDIR)/$(ARM)/kernels:$(CURDIR)/$(ARM)/packages"' \
		'exec qemu-aarch64 -cpu neoverse-n1 -L "$(ARM_ROOT)" -0 "$$0" "$(ARM_ROOT)/usr/bin/python3" "$$@"' > $@
	chmod +x $@

# Debian's own Python runs the build, since it has the same version. The build is not isolated,
# since pip would then fetch tools for Arm.
$(ARM)/tools/installed:
	/usr/bin/python3 -m venv $(@D)
	$(ARM_PIP) install --upgrade setuptools Cython numpy scipy
	touch $@

$(ARM)/kernels/installed: $(SOURCES) $(ARM)/root/unpacked $(ARM)/tools/installed
	rm -rf $(@D) $(ARM)/wheel build/lib.linux-aarch64*
	_PYTHON_HOST_PLATFORM=linux-aarch64 SETUPTOOLS_EXT_SUFFIX=.so CC=aarch64-linux-gnu-gcc \
		CPPFLAGS="-I$$(echo $(ARM_ROOT)/usr/include/python3.*) -idirafter $(ARM_ROOT)/usr/include" \
		$(ARM_PIP) wheel --no-deps --no-build-isolation --check-build-dependencies -w $(ARM)/wheel .
	$(ARM_INSTALL) --no-deps --target $(@D) $(ARM)/wheel/*.whl
	touch $@

$(ARM)/packages/installed: pyproject.toml | $(ARM)/kernels/installed
	rm -rf $(@D)
	$(ARM_INSTALL) --target $(@D) "$$(echo $(ARM)/wheel/*.whl)[test]"
	rm -r $(@D)/expfam $(@D)/expfam-*
	touch $@
