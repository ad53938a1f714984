package stored

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// path leads through nested protobuf messages, by the numbers of their fields.
type path []protowire.Number

// field is one occurrence of a field in a message. value is the content
// of a string or message, or else the encoded number.
type field struct {
	number       protowire.Number
	whole, value []byte
	delimited    bool
}

// fieldsOf reports false, with none, for bytes that are no message.
func fieldsOf(message []byte) (fields []field, ok bool) {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, false
		}
		_, _, tag := protowire.ConsumeTag(message)
		f := field{number, message[:size], message[tag:size], kind == protowire.BytesType}
		if f.delimited {
			f.value, _ = protowire.ConsumeBytes(f.value)
		}
		fields, message = append(fields, f), message[size:]
	}
	return fields, true
}

// all returns each value at the path.
func (p path) all(message []byte) (values [][]byte) {
	if len(p) == 0 {
		return [][]byte{message}
	}
	fields, _ := fieldsOf(message)
	for _, f := range fields {
		if f.number == p[0] {
			values = append(values, p[1:].all(f.value)...)
		}
	}
	return values
}

// text returns the string at the path, or "".
func (p path) text(message []byte) string {
	if values := p.all(message); len(values) > 0 {
		return string(values[len(values)-1])
	}
	return ""
}

// rewrite returns the message with each value at the path changed, or left out for false. Every other byte stays.
func (p path) rewrite(message []byte, change func([]byte) (_ []byte, keep bool)) []byte {
	fields, ok := fieldsOf(message)
	if !ok {
		return message // for the server to refuse
	}
	out := make([]byte, 0, len(message))
	for _, f := range fields {
		value, keep := f.value, true
		switch {
		case f.number != p[0]:
		case len(p) == 1:
			value, keep = change(f.value)
		case f.delimited:
			value = p[1:].rewrite(f.value, change)
		}
		switch {
		case !keep:
		case f.number != p[0] || !f.delimited:
			out = append(out, f.whole...)
		default:
			out = appendField(out, f.number, value)
		}
	}
	return out
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

func (p path) to(more ...protowire.Number) path { return slices.Concat(p, more) }
