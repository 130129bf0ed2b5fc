#!/bin/sh
# Builds static binaries, a man page, a completion and their checksums in dist/, or in the folder named.
# $TARGETS may name fewer systems, with this one among them. The same commit and the same Go version give the same bytes.
set -eu
out=${1:-$(dirname "$0")/dist}
mkdir -p "$out"
out=$(cd "$out" && pwd)
cd "$(dirname "$0")"
version=$(git describe --tags --long --always --dirty)

for target in ${TARGETS:-linux-amd64 linux-arm64 darwin-amd64 darwin-arm64}; do
	CGO_ENABLED=0 GOOS=${target%-*} GOARCH=${target#*-} GOFLAGS= GOAMD64=v1 GOARM64=v8.0 \
		go build -trimpath -buildvcs=false -ldflags "-s -w -buildid= -X main.version=$version" -o "$out/ralph-$target" .
done
native=$out/ralph-$(go env GOHOSTOS)-$(go env GOHOSTARCH)
"$native" help man >"$out/ralph.1"
"$native" help bash >"$out/ralph.bash"

cd "$out"
if command -v sha256sum >/dev/null; then sha256sum ralph[-.]*; else shasum -a 256 ralph[-.]*; fi | tee SHA256SUMS
