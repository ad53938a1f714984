package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
)

// awsIdentity is one of: static keys; a role with a web identity token; a role
// assumed by a source identity; or, with none of those, the machine's own.
type awsIdentity struct {
	keys      aws.Credentials
	tokenFile string
	source    *awsIdentity

	role        string
	sessionName string
	externalID  string
	duration    time.Duration // 0 unless the profile fixes it

	region string
}

func (s settings) awsIdentity(ctx context.Context) (*awsIdentity, error) {
	if s.workstation != nil && s.workstation.own != nil {
		return s.workstation.own, nil
	}
	c, profile := s.credential, s.config["profile"]
	if !c.exclusive && profile == "" {
		profile = os.Getenv("AWS_PROFILE")
	}
	name := cmp.Or(profile, "default")
	loaded, err := loadAWSProfile(ctx, c.data, name)
	// With no credentials file, the SDK looks for AWS_PROFILE in the home folder.
	mayUseEnv := !c.exclusive && (profile == "" || len(c.data) == 0 && profile == os.Getenv("AWS_PROFILE"))
	if mayUseEnv && (isMissingProfile(err) || err == nil && reflect.DeepEqual(loaded, config.SharedConfig{Profile: name})) {
		return awsIdentityFromEnv(), nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.origin, explainProfileError(name, err))
	}
	identity, err := awsIdentityFromProfile(&loaded, false)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.origin, err)
	}
	return identity, nil
}

func awsIdentityFromEnv() *awsIdentity {
	keys := aws.Credentials{
		AccessKeyID:     os.Getenv("AWS_ACCESS_KEY_ID"),
		SecretAccessKey: os.Getenv("AWS_SECRET_ACCESS_KEY"),
		SessionToken:    os.Getenv("AWS_SESSION_TOKEN"),
	}
	if keys.HasKeys() {
		return &awsIdentity{keys: keys}
	}
	if role, token := os.Getenv("AWS_ROLE_ARN"), os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"); role != "" && token != "" {
		return &awsIdentity{role: role, tokenFile: token, sessionName: os.Getenv("AWS_ROLE_SESSION_NAME")}
	}
	return &awsIdentity{}
}

// forUploader writes the identity as HyperShift reads it: a bare role ARN, which
// its Job assumes with a token of its own, or a file whose default profile it uses.
func (id *awsIdentity) forUploader() (string, error) {
	if id.tokenFile != "" {
		return id.role, nil
	}
	var text strings.Builder
	line := func(key, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%s = %s\n", key, value)
		}
	}
	text.WriteString("[default]\n")
	for n := 1; id.source != nil; id, n = id.source, n+1 {
		source := "source" + strconv.Itoa(n)
		line("role_arn", id.role)
		line("role_session_name", id.sessionName)
		line("external_id", id.externalID)
		line("source_profile", source)
		fmt.Fprintf(&text, "\n[%s]\n", source)
	}
	switch {
	case id.tokenFile != "":
		return "", errors.New("a role that is assumed through another role's web identity; " +
			"give the location a profile with one role_arn and web_identity_token_file")
	case !id.keys.HasKeys():
		return "", errors.New("the identity of Velero's pod or node; set spec.credential to a Secret with access keys, " +
			"or with role_arn and web_identity_token_file")
	}
	line("aws_access_key_id", id.keys.AccessKeyID)
	line("aws_secret_access_key", id.keys.SecretAccessKey)
	line("aws_session_token", id.keys.SessionToken)
	return text.String(), nil
}
