package snapshot

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"errors"
)

// decrypter tries keys on Secrets, in one buffer.
type decrypter struct {
	// ciphers has nil for a key of a length that AES does not have.
	ciphers []cipher.Block
	plain   []byte
}

func newDecrypter(keys [][]byte) *decrypter {
	d := &decrypter{ciphers: make([]cipher.Block, len(keys))}
	for i, key := range keys {
		if block, err := aes.NewCipher(key); err == nil {
			d.ciphers[i] = block
		}
	}
	return d
}

// Why a value cannot be read.
var (
	ErrKMS         = errors.New("it is encrypted by a KMS, and no backup has that key")
	ErrOtherCipher = errors.New("it is encrypted by another cipher than AES-CBC")
	ErrNoKey       = errors.New("none of the cluster's keys decrypts it")
)

// Value returns the object as the API server encoded it, before any encryption.
func (r Record) Value() ([]byte, error) {
	plain, _, _, err := r.decrypter.open(r.value)
	return plain, err
}

// open reads the API server's envelope, k8s:enc:PROVIDER:VERSION:KEYNAME:DATA. worked is the place of
// the key, or -1 for a plain value. The result lasts until the next call.
func (d *decrypter) open(value []byte) (plain, keyName []byte, worked int, err error) {
	named, isCBC := bytes.CutPrefix(value, []byte("k8s:enc:aescbc:v1:"))
	switch {
	case isCBC:
		name, data, _ := bytes.Cut(named, []byte(":"))
		for i, block := range d.ciphers {
			if plain := d.decrypt(block, data); plain != nil {
				return plain, name, i, nil
			}
		}
		err = ErrNoKey
	case bytes.HasPrefix(value, []byte("k8s:enc:kms:")):
		err = ErrKMS
	case bytes.HasPrefix(value, []byte("k8s:enc:")):
		err = ErrOtherCipher
	default:
		plain = value
	}
	return plain, nil, -1, err
}

func (c *Contents) countSecret(key, value []byte, d *decrypter) {
	_, name, worked, err := d.open(value)
	clear(d.plain)
	switch {
	case errors.Is(err, ErrNoKey):
		c.Undecryptable++
		c.FirstUndecryptable = string(key)
	case errors.Is(err, ErrKMS):
		c.KMS++
	case err != nil:
		c.OtherCipher++
	case worked < 0:
		c.Plain++
	default:
		c.Decrypted++
		if c.KeyNames == nil {
			c.KeyNames = map[string]int{}
		}
		c.KeyNames[string(name)] = worked
	}
}

// decrypt demands a stored object as well as good padding: CBC has no
// authentication, and a wrong key gives good padding once in 256 tries.
func (d *decrypter) decrypt(block cipher.Block, data []byte) []byte {
	if block == nil || len(data) < 2*aes.BlockSize || len(data)%aes.BlockSize != 0 {
		return nil
	}
	d.plain = append(d.plain[:0], data[aes.BlockSize:]...)
	plain := d.plain
	cipher.NewCBCDecrypter(block, data[:aes.BlockSize]).CryptBlocks(plain, plain)
	pad := int(plain[len(plain)-1])
	if pad == 0 || pad > aes.BlockSize || !bytes.HasSuffix(plain, bytes.Repeat([]byte{byte(pad)}, pad)) {
		return nil
	}
	object := plain[:len(plain)-pad]
	if bytes.HasPrefix(object, []byte(protobufMagic)) || bytes.HasPrefix(object, []byte("{")) && json.Valid(object) {
		return object
	}
	return nil
}
