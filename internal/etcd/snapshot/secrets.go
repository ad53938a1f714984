package snapshot

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"slices"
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

// countSecret reads the API server's envelope, k8s:enc:PROVIDER:VERSION:KEYNAME:DATA.
func (c *Contents) countSecret(key, value []byte, d *decrypter) {
	named, isCBC := bytes.CutPrefix(value, []byte("k8s:enc:aescbc:v1:"))
	switch {
	case isCBC:
		name, data, _ := bytes.Cut(named, []byte(":"))
		worked := slices.IndexFunc(d.ciphers, func(block cipher.Block) bool { return d.decrypts(block, data) })
		if worked < 0 {
			c.Undecryptable++
			c.FirstUndecryptable = string(key)
			return
		}
		c.Decrypted++
		if c.KeyNames == nil {
			c.KeyNames = map[string]int{}
		}
		c.KeyNames[string(name)] = worked
	case bytes.HasPrefix(value, []byte("k8s:enc:kms:")):
		c.KMS++
	case bytes.HasPrefix(value, []byte("k8s:enc:")):
		c.OtherCipher++
	default:
		c.Plain++
	}
}

// decrypts demands a stored object as well as good padding: CBC has no
// authentication, and a wrong key gives good padding once in 256 tries.
func (d *decrypter) decrypts(block cipher.Block, data []byte) bool {
	if block == nil || len(data) < 2*aes.BlockSize || len(data)%aes.BlockSize != 0 {
		return false
	}
	d.plain = append(d.plain[:0], data[aes.BlockSize:]...)
	plain := d.plain
	defer clear(plain)
	cipher.NewCBCDecrypter(block, data[:aes.BlockSize]).CryptBlocks(plain, plain)
	pad := int(plain[len(plain)-1])
	if pad == 0 || pad > aes.BlockSize || !bytes.HasSuffix(plain, bytes.Repeat([]byte{byte(pad)}, pad)) {
		return false
	}
	object := plain[:len(plain)-pad]
	return bytes.HasPrefix(object, []byte(protobufMagic)) || bytes.HasPrefix(object, []byte("{")) && json.Valid(object)
}
