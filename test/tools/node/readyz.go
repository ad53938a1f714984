package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"net/http"
	"os"
	"time"
)

// serveReadiness is "cluster-etcd-operator readyz": a member is ready if it
// passes a linearizable read, and alive if it passes any.
func serveReadiness(args []string) error {
	target, port := flag.String("target", "", ""), flag.String("listen-port", "", "")
	servingCert, servingKey := flag.String("serving-cert-file", "", ""), flag.String("serving-key-file", "", "")
	clientCert, clientKey := flag.String("client-cert-file", "", ""), flag.String("client-key-file", "", "")
	caFile := flag.String("client-cacert-file", "", "")
	if err := flag.CommandLine.Parse(args); err != nil {
		return err
	}
	pair, pairErr := tls.LoadX509KeyPair(*clientCert, *clientKey)
	ca, caErr := os.ReadFile(*caFile)
	if err := errors.Join(pairErr, caErr); err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	etcd := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}},
	}}
	for path, query := range map[string]string{"/readyz": "", "/healthz": "&serializable=true"} {
		http.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			response, err := etcd.Get(*target + "/health?exclude=NOSPACE" + query)
			if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			response.Body.Close()
			w.WriteHeader(response.StatusCode)
		})
	}
	return http.ListenAndServeTLS(":"+*port, *servingCert, *servingKey, nil)
}
