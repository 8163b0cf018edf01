#!/usr/bin/env bash
# Packs what `make install` left in DIRECTORY/staged, with debhelper, and prints the package's path.
# DEBFULLNAME and DEBEMAIL name its maintainer. A cross build gives the SYSROOT that it was linked against.
# Usage, from the repository's root: deb.sh DIRECTORY VERSION ARCH OUTPUT [SYSROOT]
set -euo pipefail

source=$1 version=$2 arch=$3 output=$4
export SYSROOT=${5:+$(realpath "$5")}
maintainer="${DEBFULLNAME:-The slmd authors} <${DEBEMAIL:-authors@slmd.invalid}>"
seconds=${SOURCE_DATE_EPOCH:-$(git log -1 --no-show-signature --format=%ct 2>/dev/null || date +%s)}

umask 022
cp -r tools/package/debian "$source"
mv "$source/staged/unit/slmd.service" "$source/debian" # debhelper knows where this release keeps units
rmdir "$source/staged/unit"
cp LICENSE "$source/debian/copyright"
control=$(<tools/package/debian/control)
echo "${control/@MAINTAINER@/"$maintainer"}" >"$source/debian/control"
cat >"$source/debian/changelog" <<CHANGELOG
slmd ($version) unstable; urgency=medium

  * Version $version. The git history lists the changes.

 -- $maintainer  $(date --utc --rfc-email --date "@$seconds")
CHANGELOG

if ! (cd "$source" && env -u MAKEFLAGS DEB_BUILD_OPTIONS='noautodbgsym nocheck' dpkg-buildpackage --build=binary \
    --host-arch "$arch" --no-check-builddeps --no-pre-clean --no-sign) >"$source.log" 2>&1; then
    cat "$source.log" >&2
    exit 1
fi
mv "$source/../slmd_${version}_$arch.deb" "$output"
echo "$output"
