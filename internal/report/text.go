package report

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

var urlQuery = regexp.MustCompile(`(?i)(https?://[^\s"?]*)\?[^\s"]+`)

// Clean makes text from a backup, a cluster or a server fit to print on one
// line. Control codes, and characters that reorder text, are spelled out. A URL
// loses its query, since that is where a signature is.
func Clean(text string) string {
	if strings.Contains(text, "?") {
		text = urlQuery.ReplaceAllString(text, "$1?...")
	}
	var out strings.Builder
	for i, r := range text {
		switch {
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], "\uFFFD"):
			out.WriteString(strings.Trim(strconv.Quote(text[i:i+1]), `"`))
		case unicode.IsPrint(r):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

// Some lists the first few names and counts the rest.
func Some(names []string) string {
	const shown = 3
	if len(names) <= shown+1 {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:shown], ", ") + " and " + strconv.Itoa(len(names)-shown) + " more"
}

// Bytes gives a size to two digits or more, such as "408 KiB" or "1.5 GiB".
func Bytes(n int64) string {
	size, unit := max(float64(n)/1024, 1), 0
	for ; size >= 1024 && unit < 4; unit++ {
		size /= 1024
	}
	digits := 0
	if size < 10 && unit > 0 {
		digits = 1
	}
	return fmt.Sprintf("%.*f %ciB", digits, size, "KMGTP"[unit])
}

// Length writes a time as a flag takes it, in its largest whole unit.
func Length(d time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		letter string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d > 0 && d%unit.length == 0 {
			return fmt.Sprint(int64(d/unit.length), unit.letter)
		}
	}
	return d.String()
}
