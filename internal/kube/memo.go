package kube

import "sync"

// Memo remembers what was read, by key, so that a backup or restore asks the
// API server once. An error is not remembered. The zero Memo is ready, and safe
// for concurrent use; a read holds up the others.
type Memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

// Get returns the value for key, from read if there is none yet.
func (m *Memo[K, V]) Get(key K, read func() (V, error)) (V, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if value, ok := m.values[key]; ok {
		return value, nil
	}
	value, err := read()
	if err == nil {
		if m.values == nil {
			m.values = map[K]V{}
		}
		m.values[key] = value
	}
	return value, err
}

// Once is a Memo of one value.
type Once[V any] struct{ memo Memo[struct{}, V] }

// Get returns the value, from read if there is none yet.
func (o *Once[V]) Get(read func() (V, error)) (V, error) { return o.memo.Get(struct{}{}, read) }
