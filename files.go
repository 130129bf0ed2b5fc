package main

// Reading files as people save them, and writing them safely.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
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

// readInput reads text from a file or a stream, such as "-" for stdin.
func readInput(ctx context.Context, path string, out *printer) ([]byte, error) {
	data, err := readBytes(ctx, path, out)
	if err != nil {
		return nil, err
	}
	if path == "-" {
		path = "/dev/stdin"
	}
	return data, checkEncoding(path, data)
}

// readText gives the text even with an error about its encoding, for callers that only search it for a word.
func readText(path string) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", err
	}
	return decodeText(data), checkEncoding(relative(path), data)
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

	_, err = f.Write(data)
	err = cmp.Or(err, f.Chmod(mode), f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
	}
	return err
}

// fromUTF16 converts UTF-16 that has its mark, and nothing else.
func fromUTF16(data []byte) []byte {
	// A line that a shell has appended in UTF-8 would be read as Chinese. Its newline has no zero beside it.
	hasPlainEnd := bytes.HasSuffix(data, []byte("\n")) && !bytes.HasSuffix(data, []byte("\x00\n"))
	var order binary.ByteOrder
	switch {
	case len(data)%2 != 0, hasPlainEnd:
		return data
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return data
	}
	units := make([]uint16, len(data)/2)
	binary.Decode(data, order, units)
	return []byte(string(utf16.Decode(units[1:])))
}

var textCleaner = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "")

// decodeText drops marks and gives plain newlines. Bytes that checkEncoding refuses stay as they are.
func decodeText(data []byte) string {
	// Some Windows programs end a file with NULs or a Ctrl-Z.
	return strings.TrimRight(textCleaner.Replace(string(fromUTF16(data))), "\x00\x1a")
}

// checkEncoding refuses all but UTF-8, and UTF-16 with its mark. UTF-16 without one shows by its NULs.
func checkEncoding(name string, data []byte) error {
	number := 0
	for line := range strings.Lines(decodeText(data)) {
		number++
		if utf8.ValidString(line) && !strings.Contains(line, "\x00") {
			continue
		}
		example := "WINDOWS-1252"
		if bytes.Contains(data, []byte{0}) {
			example = "UTF-16LE"
		}
		return fmt.Errorf("%s: line %d is not UTF-8\n"+
			"hint: convert it from the encoding that it has, for example: iconv -f %s -t UTF-8 %s",
			name, number, example, quote(name))
	}
	return nil
}
