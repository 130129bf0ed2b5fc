# The files that the release stored: see testdata/stored/README.md.

# stored SAMPLE PATH writes a sample to PATH, as if it had been made in this repository.
stored() {
	mkdir -p "$(dirname "$2")"
	sed "s|@TOP@|$T/work|g; s|@HOST@|$(uname -n)|g
s|@HEAD@|$(git rev-parse HEAD)|g; s|@PARENT@|$(git rev-parse -q --verify HEAD^)|g" "$SRC/testdata/stored/$1" >"$2"
}

# private_dir PATH makes a folder that git ignores, as the release did.
private_dir() {
	mkdir -p "$1"
	echo '*' >"$1/.gitignore"
}
