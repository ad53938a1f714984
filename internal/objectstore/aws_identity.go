package objectstore

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"gopkg.in/ini.v1"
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

func readAWSIdentity(c credential, profile string) (*awsIdentity, error) {
	file, err := c.parse()
	if err != nil {
		return nil, err
	}
	if !c.own && profile == "" {
		profile = os.Getenv("AWS_PROFILE")
	}
	name := cmp.Or(profile, "default")
	// With no credentials file, the SDK looks for AWS_PROFILE in the home folder.
	if !c.own && len(awsProfile(file, name)) == 0 && (profile == "" || len(c.data) == 0 && profile == os.Getenv("AWS_PROFILE")) {
		return awsIdentityFromEnv(), nil
	}
	identity, err := awsIdentityFromProfile(file, name, nil)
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

// awsProfile merges [profile name] and [name], since Velero hands the SDK the
// one file as both its config file and its credentials file.
func awsProfile(file *ini.File, name string) map[string]string {
	values := map[string]string{}
	for _, header := range [][]string{{"profile", name}, strings.Fields(name)} {
		for _, section := range file.Sections() {
			if slices.Equal(strings.Fields(section.Name()), header) {
				for key, value := range section.KeysHash() {
					values[key] = value
				}
			}
		}
	}
	return values
}

// awsIdentityFromProfile follows the SDK's order of precedence. via lists the
// profiles whose source_profile led here.
func awsIdentityFromProfile(file *ini.File, name string, via []string) (*awsIdentity, error) {
	p := awsProfile(file, name)
	if len(p) == 0 {
		return nil, fmt.Errorf("there is no profile [%s]; add it, or set config.profile", name)
	}
	static := &awsIdentity{region: p["region"], keys: aws.Credentials{
		AccessKeyID:     p["aws_access_key_id"],
		SecretAccessKey: p["aws_secret_access_key"],
		SessionToken:    p["aws_session_token"],
	}}
	if static.keys.HasKeys() && (p["role_arn"] == "" || len(via) > 0) {
		return static, nil
	}
	switch {
	case p["role_arn"] == "":
		return nil, fmt.Errorf("profile [%s] needs aws_access_key_id and aws_secret_access_key, or role_arn; credential_process and single sign-on are not supported", name)
	case !strings.HasPrefix(p["role_arn"], "arn:"):
		return nil, fmt.Errorf("the role_arn of profile [%s] must start with arn:", name)
	case p["mfa_serial"] != "":
		return nil, fmt.Errorf("profile [%s] has mfa_serial, and nobody is there to type a code; use a role without MFA", name)
	case slices.Contains(via, name):
		return nil, fmt.Errorf("source_profile leads from [%s] back to itself; end the chain at a profile with keys", name)
	}

	role := &awsIdentity{role: p["role_arn"], sessionName: p["role_session_name"], externalID: p["external_id"], region: p["region"]}
	if value := p["duration_seconds"]; value != "" {
		seconds, err := strconv.ParseUint(value, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("the duration_seconds of profile [%s] must be a whole number", name)
		}
		role.duration = time.Duration(seconds) * time.Second
	}
	var err error
	switch {
	case p["source_profile"] != "":
		role.source, err = awsIdentityFromProfile(file, p["source_profile"], append(via, name))
	case static.keys.HasKeys():
		role.source = static
	case p["credential_source"] == "Environment":
		role.source = awsIdentityFromEnv()
	case p["credential_source"] != "":
		role.source = &awsIdentity{}
	case p["web_identity_token_file"] != "":
		role.tokenFile = p["web_identity_token_file"]
	default:
		err = fmt.Errorf("profile [%s] has role_arn, so it needs web_identity_token_file, source_profile or credential_source", name)
	}
	return role, err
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
		return "", errors.New("a role that is assumed through another role's web identity; give the location a profile with one role_arn and web_identity_token_file")
	case !id.keys.HasKeys():
		return "", errors.New("the identity of Velero's pod or node; set spec.credential to a Secret with access keys, or with role_arn and web_identity_token_file")
	}
	line("aws_access_key_id", id.keys.AccessKeyID)
	line("aws_secret_access_key", id.keys.SecretAccessKey)
	line("aws_session_token", id.keys.SessionToken)
	return text.String(), nil
}
