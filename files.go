package main

// Reading files as people save them, and writing them safely.

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unicode/utf16"
	"unicode/utf8"
)

const maxFile = 16 << 20

// readFile reads a regular file of bounded size.
func readFile(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a named pipe would wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file\nhint: name a text file", relative(path))
	}
	return readAll(relative(path), f)
}

func readAll(name string, r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is over the limit of 16 MB\nhint: split or shorten it", name)
	}
	return data, err
}

func readText(path string) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", err
	}
	warnUnlessUTF8(relative(path), data)
	return decodeText(data), nil
}

// warnOfFile shows a warning to the user. The command sets it, because only the
// command knows about -q.
var warnOfFile = func(text string) {}

// warnedOfEncoding has the names that were warned of, since a list is read in every iteration.
var warnedOfEncoding sync.Map

// warnUnlessUTF8 warns, once for each name, that decodeText has to guess at data.
func warnUnlessUTF8(name string, data []byte) {
	var guess string
	switch {
	case !bytes.Equal(fromUTF16(data), data):
		guess = "UTF-16"
	case !utf8.Valid(data):
		guess = "Windows-1252"
	default:
		return
	}
	if _, warned := warnedOfEncoding.LoadOrStore(name, true); !warned {
		warnOfFile(fmt.Sprintf("%s is not UTF-8, and was read as %s; if that is wrong, save it as UTF-8", name, guess))
	}
}

// writeFile replaces a file in one step, so that no crash leaves half of it.
func writeFile(path string, data []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), ".ralph-*.tmp")
	if err != nil {
		return err
	}
	if err := writeAndSync(f, data, mode); err != nil {
		os.Remove(f.Name())
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		os.Remove(f.Name())
		return err
	}
	return nil
}

// writeAndSync puts data on the disk, and closes the file.
func writeAndSync(f *os.File, data []byte, mode os.FileMode) error {
	defer f.Close()
	if _, err := f.Write(data); err != nil {
		return err
	}
	if err := f.Chmod(mode); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return f.Close()
}

// fromUTF16 converts UTF-16, known by its mark or its zeros, and nothing else.
func fromUTF16(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case len(data) < 4:
		return data
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0 && data[3] == 0:
		order = binary.LittleEndian
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0 && data[2] == 0:
		order = binary.BigEndian
	default:
		return data
	}
	units := make([]uint16, len(data)/2)
	binary.Decode(data, order, units)
	return []byte(strings.TrimPrefix(string(utf16.Decode(units)), "\ufeff"))
}

// decodeText gives UTF-8 with plain newlines. Stray bytes count as Windows-1252.
func decodeText(data []byte) string {
	// These are the characters 0x80 to 0x9f, where Windows-1252 differs from Unicode.
	const windows = "€?‚ƒ„…†‡ˆ‰Š‹Œ?Ž??‘’“”•–—˜™š›œ?žŸ"
	var text strings.Builder
	data = fromUTF16(data)
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 {
			r = rune(data[0])
			if r < 0xa0 {
				r = []rune(windows)[r-0x80]
			}
		}
		if r != '\ufeff' {
			text.WriteRune(r)
		}
		data = data[size:]
	}
	newlines := strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

	// Some Windows programs end a file with NULs or a Ctrl-Z.
	return strings.TrimRight(newlines.Replace(text.String()), "\x00\x1a")
}
