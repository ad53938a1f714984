// Command s3 is the object store of the local cluster: rclone's S3 server, in
// memory. It verifies Signature Version 4, in headers and in presigned URLs,
// and refuses anonymous and expired requests.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"

	"github.com/rclone/gofakes3"
	"github.com/rclone/gofakes3/s3mem"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:9000", "address to serve on")
	bucket := flag.String("bucket", "velero", "bucket to create")
	accessKey := flag.String("access-key", "", "the one access key ID that is accepted")
	secretKey := flag.String("secret-key", "", "its secret key")
	flag.Parse()

	backend := s3mem.New()
	if err := backend.CreateBucket(context.Background(), *bucket); err != nil {
		log.Fatal(err)
	}
	server := gofakes3.New(backend, gofakes3.WithV4Auth(map[string]string{*accessKey: *secretKey}))
	log.Fatal(http.ListenAndServe(*listen, server.Server()))
}
