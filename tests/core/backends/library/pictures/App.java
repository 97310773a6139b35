import java.io.PrintStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Paths;
import modelstudio.ShapesModel;

/** Uses the class of a model with boxes and masks as an app would. Takes a file of RGB bytes, its width and height. */
public class App {
    static PrintStream out;

    static void print(ShapesModel.Result[] boxes) {
        ShapesModel.Result best = boxes[0];
        out.println(boxes.length + "|" + best.name + "|" + best.label + " " + best.score + " " + best.left + " " + best.top
            + " " + best.right + " " + best.bottom);
    }

    static void printRefusal(Runnable call) {
        try {
            call.run();
        } catch (IllegalArgumentException | IllegalStateException refusal) {
            out.println(refusal.getMessage());
        }
    }

    public static void main(String[] words) throws Exception {
        out = new PrintStream(System.out, true, "UTF-8");
        byte[] rgb = Files.readAllBytes(Paths.get(words[0]));
        int width = Integer.parseInt(words[1]), height = Integer.parseInt(words[2]), area = 0;
        int[] argb = new int[width * height];
        for (int at = 0; at < argb.length; at++)
            argb[at] = 0xFF000000 | (rgb[3 * at] & 255) << 16 | (rgb[3 * at + 1] & 255) << 8 | rgb[3 * at + 2] & 255;

        ShapesModel model = new ShapesModel();
        print(model.detect(argb, width, height, 0.5f));
        print(model.detect(rgb, width, height, 3 * width, ShapesModel.RGB, 0.5f));
        print(model.detect(ByteBuffer.allocateDirect(rgb.length).put(rgb), width, height, 3 * width, ShapesModel.RGB, 0.5f));
        for (byte inside : model.mask(0)) area += inside;
        out.println(area + " " + ShapesModel.className(1) + " " + ShapesModel.className(120));

        ByteBuffer[] inputs = {ByteBuffer.allocateDirect(ShapesModel.INPUT0_BYTES)};
        ByteBuffer[] outputs = {ByteBuffer.allocateDirect(ShapesModel.OUTPUT0_BYTES), ByteBuffer.allocateDirect(ShapesModel.OUTPUT1_BYTES)};
        try (ShapesModel second = new ShapesModel(1)) {
            second.run(inputs, outputs);
        }
        out.println(outputs[0].order(ByteOrder.nativeOrder()).getFloat(8));

        printRefusal(() -> model.detect(argb, width, height + 1, 0.5f));
        printRefusal(() -> model.detect(new byte[4 * 4 + 7], 4, 4, 4, ShapesModel.NV21, 0.5f));
        printRefusal(() -> model.detect(ByteBuffer.wrap(rgb), width, height, 3 * width, ShapesModel.RGB, 0.5f));
        printRefusal(() -> model.detect(rgb, width, height, width, ShapesModel.RGB, 0.5f));
        printRefusal(() -> model.mask(-1));
        printRefusal(() -> model.run(inputs, new ByteBuffer[] {outputs[1], outputs[1]}));
        model.close();
        model.close();
        printRefusal(() -> model.detect(argb, width, height, 0.5f));
    }
}
