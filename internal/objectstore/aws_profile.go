package objectstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/config"
)

// loadAWSProfile has the SDK read one profile of a credentials file.
func loadAWSProfile(ctx context.Context, file []byte, name string) (config.SharedConfig, error) {
	// Windows editors start a file with a byte order mark, which hides the first header.
	file = bytes.TrimPrefix(file, []byte("\uFEFF"))
	// Velero takes the one file for the config file too. So [profile name]
	// counts, and [name], in the second copy, overrides it.
	file = slices.Concat(regexp.MustCompile(`(?m)^\s*\[\s*profile\s+`).ReplaceAll(file, []byte("[")), []byte("\n"), file)

	// The SDK reads only paths, and a credential must not be written to disk.
	reader, writer, err := os.Pipe()
	if err != nil {
		return config.SharedConfig{}, err
	}
	defer reader.Close()
	go func() {
		defer writer.Close()
		_, _ = writer.Write(file) // fails only once the reader has gone
	}()
	return config.LoadSharedConfigProfile(ctx, name, func(o *config.LoadSharedConfigOptions) {
		o.ConfigFiles, o.CredentialsFiles = []string{}, []string{fmt.Sprintf("/dev/fd/%d", reader.Fd())}
	})
}

func isMissingProfile(err error) bool {
	_, missing := errors.AsType[config.SharedConfigProfileNotExistError](err)
	_, ofSource := errors.AsType[config.SharedConfigAssumeRoleError](err)
	return missing && !ofSource
}

const profileNeeds = "needs aws_access_key_id and aws_secret_access_key, or role_arn"

// explainProfileError adds the remedy to an error of the SDK.
func explainProfileError(name string, err error) error {
	if missing, ok := errors.AsType[config.SharedConfigProfileNotExistError](err); ok {
		return fmt.Errorf("it has no profile [%s], or is not a valid credentials file; add the profile, or set config.profile",
			missing.Profile)
	}
	if chain, ok := errors.AsType[config.SharedConfigAssumeRoleError](err); ok {
		return fmt.Errorf("source_profile [%s] has no credentials, or leads back to itself; "+
			"end the chain at a profile with keys", chain.Profile)
	}
	return fmt.Errorf("profile [%s] %s with one source of credentials: %s", name, profileNeeds,
		strings.Join(strings.Fields(err.Error()), " "))
}

// awsIdentityFromProfile follows the SDK's order of precedence. The keys of a
// source profile win over its role.
func awsIdentityFromProfile(p *config.SharedConfig, isSource bool) (*awsIdentity, error) {
	static := &awsIdentity{region: p.Region, keys: p.Credentials}
	switch {
	case static.keys.HasKeys() && (p.RoleARN == "" || isSource):
		return static, nil
	case p.RoleARN == "":
		return nil, fmt.Errorf("profile [%s] %s; credential_process and single sign-on are not supported", p.Profile,
			profileNeeds)
	case !strings.HasPrefix(p.RoleARN, "arn:"):
		return nil, fmt.Errorf("the role_arn of profile [%s] must start with arn:", p.Profile)
	case p.MFASerial != "":
		return nil, fmt.Errorf("profile [%s] has mfa_serial, and nobody is there to type a code; use a role without MFA", p.Profile)
	case p.RoleDurationSeconds != nil && *p.RoleDurationSeconds <= 0:
		return nil, fmt.Errorf("the duration_seconds of profile [%s] must be a whole number above zero", p.Profile)
	}
	role := &awsIdentity{role: p.RoleARN, sessionName: p.RoleSessionName, externalID: p.ExternalID, region: p.Region}
	if p.RoleDurationSeconds != nil {
		role.duration = *p.RoleDurationSeconds
	}
	var err error
	switch {
	case p.Source != nil:
		role.source, err = awsIdentityFromProfile(p.Source, true)
	case static.keys.HasKeys():
		role.source = static
	case p.CredentialSource == "Environment":
		role.source = awsIdentityFromEnv()
	case p.CredentialSource != "":
		role.source = &awsIdentity{}
	case p.WebIdentityTokenFile != "":
		role.tokenFile = p.WebIdentityTokenFile
	default:
		err = fmt.Errorf("profile [%s] has role_arn, so it needs web_identity_token_file, "+
			"source_profile or credential_source", p.Profile)
	}
	return role, err
}
