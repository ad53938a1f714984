package pki

import (
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"strings"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/hcp-dr/velero-plugin-for-hypershift/internal/hosted"
)

// maxKeyBytes holds an RSA key of 16,384 bits. Checking a key takes the square of its length.
const maxKeyBytes = 16 << 10

// SignerFlaw says why one of hosted.Signers cannot sign, or is empty. data is its Secret's, in base64.
func SignerFlaw(signer hosted.Signer, data map[string]string) string {
	private, public := fromBase64(data[signer.Private]), fromBase64(data[signer.Public])
	if data[signer.Private] == "" {
		return "lacks its private key " + signer.Private
	}
	key := publicHalf(private)
	if key == nil {
		return "has no private key that decodes in " + signer.Private
	}
	if signer.Public == hosted.ServiceAccountPublicKey {
		// It follows from the private key, so only a wrong one is a flaw.
		if _, has := data[signer.Public]; has && !isAmong(key, public) {
			return "has a private key whose public key is not in " + signer.Public
		}
		return ""
	}
	// HyperShift signs with the first certificate, whatever follows it.
	if block, _ := pem.Decode(public); block != nil {
		if first, err := x509.ParseCertificate(block.Bytes); err == nil {
			if !key.Equal(first.PublicKey) {
				return "has a private key that does not match its certificate " + signer.Public
			}
			return ""
		}
	}
	return "has no certificate that decodes in " + signer.Public
}

func fromBase64(value string) []byte {
	decoded, err := base64.StdEncoding.DecodeString(value)
	if err != nil {
		return nil
	}
	return decoded
}

type publicKey interface{ Equal(crypto.PublicKey) bool }

// publicHalf returns nil unless private is a key that can sign.
func publicHalf(private []byte) publicKey {
	if len(private) > maxKeyBytes {
		return nil
	}
	parsed, _ := keyutil.ParsePrivateKeyPEM(private)
	key, ok := parsed.(crypto.Signer)
	if !ok {
		return nil
	}
	public, _ := key.Public().(publicKey)
	return public
}

// isAmong reads public keys as the API server does, which accepts tokens of any of them.
func isAmong(key publicKey, text []byte) bool {
	keys, _ := keyutil.ParsePublicKeysPEM(text[:min(len(text), maxKeyBytes)])
	for _, other := range keys {
		if key.Equal(other) {
			return true
		}
	}
	return false
}

// Signed reports whether a signer's certificate has signed one in a Secret's data. All values are in base64.
func Signed(certificate string, data map[string]string) bool {
	signers, _ := cert.ParseCertsPEM(fromBase64(certificate))
	for key, value := range data {
		if len(signers) == 0 || !strings.HasSuffix(key, ".crt") {
			continue
		}
		if chain, _ := cert.ParseCertsPEM(fromBase64(value)); len(chain) > 0 && !chain[0].IsCA &&
			chain[0].CheckSignatureFrom(signers[0]) == nil {
			return true
		}
	}
	return false
}
