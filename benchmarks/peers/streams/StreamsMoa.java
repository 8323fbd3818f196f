import module java.base;

import com.yahoo.labs.samoa.instances.Attribute;
import com.yahoo.labs.samoa.instances.DenseInstance;
import com.yahoo.labs.samoa.instances.Instances;
import com.yahoo.labs.samoa.instances.InstancesHeader;
import moa.classifiers.bayes.NaiveBayes;
import moa.core.Utils;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import tools.jackson.core.JacksonException;
import tools.jackson.core.ObjectReadContext;
import tools.jackson.core.ObjectWriteContext;
import tools.jackson.core.StreamReadFeature;
import tools.jackson.core.StreamWriteFeature;
import tools.jackson.core.json.JsonFactory;

/**
 * Test-then-train with MOA's Naive Bayes in Kafka Streams, exactly once. It runs until it is
 * killed, and does not store its model.
 *
 * <p>Arguments: BROKER INPUT OUTPUT STATE_DIRECTORY NUMBERS CATEGORIES CARDINALITY CLASSES
 */
public final class StreamsMoa {
  private final JsonFactory json =
      JsonFactory.builder()
          .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
          .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
          .build();
  private final NaiveBayes model = new NaiveBayes();
  private final Map<String, Integer> attributeIndices = new HashMap<>();
  private final ArrayList<Attribute> attributes = new ArrayList<>();
  private final List<String> classNames;
  private final InstancesHeader header;
  private final int numberCount;
  private final ByteArrayOutputStream buffer = new ByteArrayOutputStream();

  private StreamsMoa(int numberCount, int categoryCount, int cardinality, int classCount) {
    this.numberCount = numberCount;
    classNames = generateNames("class", classCount);
    var categories = generateNames("v", cardinality);
    generateNames("x", numberCount).forEach(name -> addAttribute(new Attribute(name)));
    generateNames("c", categoryCount).forEach(name -> addAttribute(new Attribute(name, categories)));
    addAttribute(new Attribute("y", classNames));
    header = new InstancesHeader(new Instances("events", attributes, 0));
    header.setClassIndex(attributes.size() - 1);
    model.setModelContext(header);
    model.prepareForUse();
  }

  private static List<String> generateNames(String prefix, int count) {
    return IntStream.range(0, count).mapToObj(index -> prefix + index).toList();
  }

  private void addAttribute(Attribute attribute) {
    attributeIndices.put(attribute.name(), attributes.size());
    attributes.add(attribute);
  }

  /** Returns the output message, or none if the input is not valid JSON. */
  private List<byte[]> processMessage(byte[] message) {
    var values = new double[attributes.size()];
    long id = 0;
    try (var parser = json.createParser(ObjectReadContext.empty(), message)) {
      parser.nextToken();
      for (String name; (name = parser.nextName()) != null; ) {
        parser.nextToken();
        if (name.equals("id")) {
          id = parser.getLongValue();
        } else {
          int index = attributeIndices.get(name);
          values[index] =
              index < numberCount
                  ? parser.getDoubleValue()
                  : attributes.get(index).indexOfValue(parser.getString());
        }
      }
    } catch (JacksonException _) {
      return List.of();
    }
    var instance = new DenseInstance(1, values);
    instance.setDataset(header);
    var votes = model.getVotesForInstance(instance);
    model.trainOnInstance(instance);
    return List.of(encodeOutput(id, votes, (int) instance.classValue()));
  }

  private byte[] encodeOutput(long id, double[] votes, int labelIndex) {
    double total = Utils.sum(votes);
    buffer.reset();
    try (var generator = json.createGenerator(ObjectWriteContext.empty(), buffer)) {
      generator.writeStartObject();
      generator.writeNumberProperty("id", id);
      generator.writeStringProperty("prediction", classNames.get(Utils.maxIndex(votes)));
      generator.writeObjectPropertyStart("posterior");
      for (int index = 0; index < votes.length; index++) {
        generator.writeNumberProperty(classNames.get(index), total > 0 ? votes[index] / total : 0);
      }
      generator.writeEndObject();
      generator.writeStringProperty("label", classNames.get(labelIndex));
      generator.writeEndObject();
    }
    return buffer.toByteArray();
  }

  static void main(String[] arguments) {
    var shape = Arrays.stream(arguments).skip(4).mapToInt(Integer::parseInt).toArray();
    var processor = new StreamsMoa(shape[0], shape[1], shape[2], shape[3]);
    var bytes = Serdes.ByteArray();
    var builder = new StreamsBuilder();
    builder.stream(arguments[1], Consumed.with(bytes, bytes))
        .flatMapValues(processor::processMessage)
        .to(arguments[2], Produced.with(bytes, bytes));

    var properties = new Properties();
    properties.put("bootstrap.servers", arguments[0]);
    properties.put("application.id", arguments[2]);
    properties.put("state.dir", arguments[3]);
    properties.put("processing.guarantee", "exactly_once_v2");
    // Commits block. If one outlasts the default interval of 100 ms, each holds only a few records.
    properties.put("commit.interval.ms", 1_000);
    properties.put("producer.retry.backoff.ms", 5);
    properties.put("consumer.max.poll.records", 10_000);
    properties.put("buffered.records.per.partition", 20_000);
    properties.put("producer.batch.size", 512 << 10);
    properties.put("producer.buffer.memory", 128L << 20);
    new KafkaStreams(builder.build(), properties).start();
  }
}
