package snapshot

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
)

// isSecret knows OpenShift's etcd prefix and Kubernetes' default one.
func isSecret(key []byte) bool {
	return bytes.HasPrefix(key, []byte("/kubernetes.io/secrets/")) || bytes.HasPrefix(key, []byte("/registry/secrets/"))
}

// newCiphers drops keys of a length that AES does not have: they decrypt nothing.
func newCiphers(keys [][]byte) []cipher.Block {
	var ciphers []cipher.Block
	for _, key := range keys {
		if block, err := aes.NewCipher(key); err == nil {
			ciphers = append(ciphers, block)
		}
	}
	return ciphers
}

// countSecret reads the API server's envelope, k8s:enc:PROVIDER:VERSION:KEYNAME:DATA.
func (c *Contents) countSecret(key, value []byte, ciphers []cipher.Block) {
	named, isCBC := bytes.CutPrefix(value, []byte("k8s:enc:aescbc:v1:"))
	switch {
	case isCBC:
		_, data, _ := bytes.Cut(named, []byte(":"))
		for _, block := range ciphers {
			if decrypts(block, data) {
				c.Decrypted++
				return
			}
		}
		c.Undecryptable++
		c.FirstUndecryptable = string(key)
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
func decrypts(block cipher.Block, data []byte) bool {
	if len(data) < 2*aes.BlockSize || len(data)%aes.BlockSize != 0 {
		return false
	}
	plain := make([]byte, len(data)-aes.BlockSize)
	defer clear(plain)
	cipher.NewCBCDecrypter(block, data[:aes.BlockSize]).CryptBlocks(plain, data[aes.BlockSize:])
	pad := int(plain[len(plain)-1])
	if pad == 0 || pad > aes.BlockSize || !bytes.HasSuffix(plain, bytes.Repeat([]byte{byte(pad)}, pad)) {
		return false
	}
	object := plain[:len(plain)-pad]
	return bytes.HasPrefix(object, []byte("k8s\x00")) || bytes.HasPrefix(object, []byte("{")) && json.Valid(object)
}
