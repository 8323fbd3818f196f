import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/** Accepts a presigned MSK connect URL of one made-up access key. It checks no signature. */
public class MskTokenValidator implements AuthenticateCallbackHandler {
    private static final String EXPECTED_URL =
            "https://kafka\\.eu-west-1\\.amazonaws\\.com/\\?Action=kafka-cluster:Connect"
                    + ".*&X-Amz-Credential=MADEUPACCESSKEY/\\d{8}/eu-west-1/kafka-cluster/aws4_request"
                    + ".*&X-Amz-Signature=[0-9a-f]{64}.*";

    private record Token(
            String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
            implements OAuthBearerToken {}

    @Override
    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {}

    @Override
    public void handle(Callback[] callbacks) {
        for (var callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback validation) {
                var url = new String(Base64.getUrlDecoder().decode(validation.tokenValue()));
                long now = System.currentTimeMillis();
                if (URLDecoder.decode(url, StandardCharsets.UTF_8).matches(EXPECTED_URL)) {
                    validation.token(new Token(url, Set.of(), now + 900_000, "worker", now));
                } else {
                    validation.error("invalid_token", null, null);
                }
            }
        }
    }

    @Override
    public void close() {}
}
