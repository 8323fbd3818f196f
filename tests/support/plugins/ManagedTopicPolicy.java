import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** The topic limits of MSK Serverless, or with managed.allow.segment.bytes, of Confluent Cloud. */
public class ManagedTopicPolicy implements CreateTopicPolicy {
    private static final long MAX_MESSAGE_BYTES = 8L << 20;
    private static final long MIN_SEGMENT_BYTES = 50L << 20;
    private boolean allowsSegmentBytes;

    @Override
    public void configure(Map<String, ?> configs) {
        allowsSegmentBytes = "true".equals(configs.get("managed.allow.segment.bytes"));
    }

    @Override
    public void validate(RequestMetadata request) {
        if (request.topic().startsWith("__")) {
            return;
        }
        var configs = request.configs();
        if (Long.parseLong(configs.getOrDefault("max.message.bytes", "0")) > MAX_MESSAGE_BYTES) {
            throw new PolicyViolationException("max.message.bytes is over " + MAX_MESSAGE_BYTES);
        }
        var segmentBytes = configs.get("segment.bytes");
        if (segmentBytes != null
                && (!allowsSegmentBytes || Long.parseLong(segmentBytes) < MIN_SEGMENT_BYTES)) {
            throw new PolicyViolationException("segment.bytes cannot be " + segmentBytes);
        }
    }

    @Override
    public void close() {}
}
