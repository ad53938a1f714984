package report

import (
	"regexp"
	"strconv"
	"strings"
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
