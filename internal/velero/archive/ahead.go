package archive

// A batch is handed on once it has this many items, or bytes of their JSON.
const (
	batchItems = 1000
	batchBytes = 1 << 20
)

type batch struct {
	items []Item
	json  []byte
}

// readAhead runs read on another core, which fills one batch while visit goes
// through the other.
func readAhead(visit Visitor, read func(Visitor) error) (err error) {
	full := make(chan batch)
	go func() {
		defer close(full)
		var filling, other batch
		err = read(func(item Item) {
			if item.JSON != nil {
				start := len(filling.json)
				filling.json = append(filling.json, item.JSON...)
				item.JSON = filling.json[start:len(filling.json):len(filling.json)]
			}
			if filling.items = append(filling.items, item); len(filling.items) >= batchItems ||
				len(filling.json) >= batchBytes {
				full <- filling // taken only when visit is done with the other
				filling, other = batch{other.items[:0], other.json[:0]}, filling
			}
		})
		full <- filling
	}()
	for b := range full {
		for _, item := range b.items {
			visit(item)
		}
	}
	return err
}
