package azurite

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"
)

// startEntra fakes Entra ID. Azurite checks a token's issuer, audience and
// times, but not its signature.
func startEntra(t testing.TB) *httptest.Server {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{tenant}/v2.0/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		base := "https://" + r.Host + "/" + r.PathValue("tenant")
		fmt.Fprintf(w, `{"authorization_endpoint":%q,"token_endpoint":%q,"issuer":%q}`, base+"/authorize", base+"/token", base+"/v2.0")
	})
	mux.HandleFunc("POST /{tenant}/token", func(w http.ResponseWriter, r *http.Request) {
		now, tenant := time.Now().Unix(), r.PathValue("tenant")
		claims := fmt.Appendf(nil, `{"aud":"https://storage.azure.com","iss":%q,"tid":%q,"oid":%q,"iat":%d,"nbf":%[4]d,"exp":%d}`,
			"https://sts.windows.net/"+tenant+"/", tenant, r.FormValue("client_id"), now-60, now+3600)
		encode := base64.RawURLEncoding.EncodeToString
		fmt.Fprintf(w, `{"expires_in":3600,"access_token":"%s.%s.unsigned"}`, encode([]byte(`{"alg":"RS256","typ":"JWT"}`)), encode(claims))
	})
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	return server
}
